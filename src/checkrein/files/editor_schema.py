"""Makes `agent.schema.json` from the models that validate agent files."""

import json
from typing import Any

from ..validation import WithoutTitles
from .agent_file import FileSettings


def editor_schema() -> dict[str, Any]:
    return {"$schema": WithoutTitles.schema_dialect, **FileSettings.model_json_schema(schema_generator=WithoutTitles)}


if __name__ == "__main__":
    print(json.dumps(editor_schema(), indent=2))
