"""What is said of a value that does not fit its schema, and of a schema that would not mean what it says."""

import pytest

import checkrein
from checkrein import Agent, SetupError
from checkrein._base.json_schema import JsonSchema


@pytest.mark.parametrize(
    "draft", ["http://json-schema.org/draft-04/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_a_mistake_among_thousands_of_references_is_named(draft):
    schema = JsonSchema(
        {"$schema": draft, "definitions": {"n": {"type": "integer"}}, "items": {"$ref": "#/definitions/n"}}
    )
    assert schema.problems([*range(20_000), "x"]) == ['20000: "x" is not of type "integer"']
    assert schema.problems(["x"] * 20_000)[0] == '0: "x" is not of type "integer"'


@pytest.mark.parametrize("keyword", ["MaxLength", "maxlength", "max_length"])
def test_a_keyword_in_another_letter_case_is_refused_but_such_a_name_or_value_is_not(keyword):
    schema = {"type": "object", "properties": {"a": {"anyOf": [{keyword: 1}]}}}
    for use in (checkrein.Schema, lambda it: Agent("mock", output=it)):
        with pytest.raises(SetupError, match=f"{keyword}.*Write 'maxLength'"):
            use(schema)
        use({"type": "object", "properties": {keyword: {"const": {keyword: 1}}}})


@pytest.mark.parametrize(
    "draft",
    [
        None,
        "http://json-schema.org/schema#",
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft-07/schema",
        "https://json-schema.org/draft/2020-12/schema",
    ],
)
def test_the_keywords_of_older_drafts_are_checked_whichever_draft_is_named(draft):
    page = {"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}
    pair = {"items": [{"$ref": "#/definitions/page"}, {"type": "string"}], "additionalItems": False}
    given = {"definitions": {"page": page}, "properties": {"pair": pair}, "dependencies": {"a": ["b"]}}
    schema = JsonSchema(given | ({"$schema": draft} if draft else {}))
    assert schema.problems({"pair": [9, "x"]}) == []
    assert schema.problems({"pair": [0, "x"]}) == ["pair.0: 0 is less than or equal to the minimum of 0"]
    assert all(map(schema.problems, [{"pair": [1, 2]}, {"pair": [1, "x", 3]}, {"a": 1}]))
    assert page["exclusiveMinimum"] is True


def test_newer_keywords_still_hold_beside_an_older_one():
    schema = JsonSchema({"prefixItems": [{"const": 1}, {"minimum": 0, "exclusiveMinimum": True}]})
    assert [bool(schema.problems(value)) for value in ([1, 1], [2, 1], [1, 0])] == [False, True, True]
    assert JsonSchema({"dependencies": {"a": ["b"]}}).problems({"a": 1})
