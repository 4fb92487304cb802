"""What a model is shown of a tool's schema."""

import json

import jsonschema_rs
import pytest
from pydantic import BaseModel

from checkrein._base.portable_schema import portable_schema
from tests.support.needs import SHARED, require_shared
from tests.support.wire import agent_on, objects, says, tools_in

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def current(schema):
    """A validator, which can be made only of a valid 2020-12 schema whose references all resolve."""
    return jsonschema_rs.Draft202012Validator(schema, offline=True)


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize(
    ("draft", "field", "fits", "misfits"),
    [
        (4, {"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        (4, {"maximum": 9, "exclusiveMaximum": False}, 9, 10),
        (4, {"id": "#mine", "items": [TEXT, NUMBER], "additionalItems": False}, ["a", 1], ["a", 1, 2]),
        (7, {"items": [TEXT], "additionalItems": NUMBER}, ["a", 1], ["a", "b"]),
        (7, {"items": [TEXT, {"$ref": "#/properties/it/items/0"}]}, ["a", "b"], ["a", 1]),
        (7, {"dependencies": {"card": ["address"]}}, {"card": 1, "address": 2}, {"card": 1}),
        (6, {"dependencies": {"card": {"properties": {"n": {"const": 1}}}}}, {"n": 2}, {"card": 1, "n": 2}),
        (7, {"contains": {"$ref": "#/definitions/a~1b%20c"}}, ["a"], [1]),
        (7, {"allOf": [{"$ref": "#/definitions/a~1b%20c"}], "description": "Text."}, "a", 1),
        (4, {"properties": {"id": {"id": "#text", **TEXT}, "b": {"$ref": "#text"}}}, {"id": "a"}, {"b": 1}),
        (7, {"type": "object", "properties": {"next": {"$ref": "#"}}}, {"next": {"it": {}}}, {"next": {"it": 1}}),
        (7, {"enum": [{"id": "x", "items": [1]}]}, {"id": "x", "items": [1]}, {"items": [1]}),
    ],
)
def test_an_older_draft_becomes_the_current_one_and_means_the_same(draft, field, fits, misfits, inline):
    schema = {
        "$schema": f"http://json-schema.org/draft-0{draft}/schema#",
        "type": "object",
        "properties": {"it": field},
        "definitions": {"a/b c": TEXT},
    }
    before, shown = json.dumps(schema), portable_schema(schema, inline=inline)
    for validator in (jsonschema_rs.validator_for(schema, offline=True), current(shown)):
        assert (validator.is_valid({"it": fits}), validator.is_valid({"it": misfits})) == (True, False)
    assert "definitions" not in json.dumps(shown)
    assert json.dumps(schema) == before


class Address(BaseModel):
    city: str


class Person(BaseModel):
    home: Address
    children: list[Person] = []


def register(person: Person, office: Address | None) -> str:
    return "done"


@pytest.mark.parametrize(
    ("model", "defined"),
    [
        *(
            (model, {"Person"})
            for model in ("groq", "ollama/llama3.3", "openai-compatible/qwen3", "openai/gpt-oss-20b")
        ),
        *((model, {"Person", "Address"}) for model in ("anthropic", "openai", "gemini")),
    ],
)
async def test_an_open_model_is_shown_every_definition_that_is_not_recursive_in_place(model, defined, server):
    server.play(says(model.partition("/")[0], "Hi."))
    await agent_on(server, model, tools=[register]).run("Go.")
    shown = tools_in(server.bodies[0])["register"]
    assert shown["$defs"].keys() == defined
    assert ("city" in json.dumps(shown["properties"]["office"])) == ("Address" not in defined)
    assert not current(shown).is_valid({"office": None, "person": {"home": {"city": "A"}, "children": [{"home": {}}]}})


@pytest.mark.parametrize(("levels", "uses"), [(40, 2), (1500, 1)])
def test_definitions_that_multiply_or_chain_stay_a_bounded_size(levels, uses):
    defined = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * uses} for n in range(levels)}
    schema = {"properties": {"it": {"$ref": "#/$defs/d0"}}, "$defs": defined | {f"d{levels}": TEXT}}
    shown = json.dumps(portable_schema(schema))
    assert len(shown) < 300_000
    assert '"string"' in shown


@pytest.mark.parametrize("inline", [True, False])
def test_the_tools_of_real_servers_go_out_as_valid_schemas(inline):
    path = SHARED / "tool-search" / "servers.json"
    require_shared(path.exists(), "the tool definitions in ../shared/tool-search")
    schemas = [item["inputSchema"] for item in objects(json.loads(path.read_bytes())) if "inputSchema" in item]
    assert len(schemas) > 500
    for schema in schemas:
        shown = portable_schema(schema, inline=inline)
        current(shown)
        assert shown["properties"].keys() >= schema.get("properties", {}).keys()
