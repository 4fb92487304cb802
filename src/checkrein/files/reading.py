"""Reads the files that people hand us, within a limit, and says what is wrong with them."""

import json
from pathlib import Path
from typing import Any

from ..errors import SetupError

LARGEST_FILE = 2**20


def read_limited(path: Path, limit: int = LARGEST_FILE) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise SetupError(f"{path} is over the limit of {limit >> 20} MiB.")
    return content


def read_json(path: Path, limit: int = LARGEST_FILE) -> Any:
    content = read_limited(path, limit)
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        advice = "JSON allows no comments or last commas." if error.doc.strip() else "The file is empty."
        raise SetupError(f"{path}:{error.lineno}: Not valid JSON: {error.msg}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: The file cannot be read as UTF-8 JSON: {error}.") from None
