"""Makes `agent.schema.json` from the models that validate agent files."""

import ast
import inspect
import json
import re
from itertools import pairwise
from typing import Any

from pydantic.json_schema import JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from .._base.options import WithoutTitles
from ..agent import Agent
from ..config.agent_file import FileSettings


def described_settings() -> dict[str, str]:
    """What the docstring of `Agent` says of each setting."""
    listing = inspect.cleandoc(Agent.__doc__ or "").partition("Args:\n")[2]
    return {name: " ".join(words.split()) for name, words in re.findall(r"(?m)^    (\w+): (.+(?:\n {8}.+)*)", listing)}


def attribute_docstrings(cls: type) -> dict[str, str]:
    """Pydantic can read these too, but would do so at every start of every program."""
    found: dict[str, str] = {}
    for base in (base for base in reversed(cls.__mro__) if base.__module__.startswith("checkrein")):
        match ast.parse(inspect.getsource(base)).body:
            case [ast.ClassDef(body=body)]:
                for pair in pairwise(body):
                    match pair:
                        case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(words))):
                            found[name] = inspect.cleandoc(words)
    return found


class _Described(WithoutTitles):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        made, cls = super().model_schema(schema), schema["cls"]
        described = (described_settings() if cls is FileSettings else {}) | attribute_docstrings(cls)
        for name, field in cls.model_fields.items():
            if name in described and (about := made["properties"].get(field.alias or name)):
                about["description"] = described[name]
        return made


def editor_schema() -> dict[str, Any]:
    return {"$schema": WithoutTitles.schema_dialect, **FileSettings.model_json_schema(schema_generator=_Described)}


if __name__ == "__main__":
    print(json.dumps(editor_schema(), indent=2))
