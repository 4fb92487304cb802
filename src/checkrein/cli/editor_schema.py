"""Makes `agent.schema.json` from the models that validate agent files."""

import inspect
import json
import re
from typing import Any

from .._base.options import WithoutTitles
from ..agent import Agent
from ..config.agent_file import FileSettings


def described_settings() -> dict[str, str]:
    """What the docstring of `Agent` says of each setting."""
    listing = inspect.cleandoc(Agent.__doc__ or "").partition("Args:\n")[2]
    return {name: " ".join(words.split()) for name, words in re.findall(r"(?m)^    (\w+): (.+(?:\n {8}.+)*)", listing)}


def editor_schema() -> dict[str, Any]:
    schema, described = FileSettings.model_json_schema(schema_generator=WithoutTitles), described_settings()
    for name, about in schema["properties"].items():
        about.setdefault("description", described.get(name))
    return {"$schema": WithoutTitles.schema_dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(editor_schema(), indent=2))
