"""Writes a file so that a reader, or a crash, sees all of the old one or all of the new."""

import contextlib
import os
import shutil
import uuid
from functools import partial
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, may_replace: bool = True, private: bool = False) -> None:
    draft = path.with_name(f".checkrein-{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            if may_replace and path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if may_replace else os.link)(draft, path)  # A link fails if the file has appeared meanwhile.
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
