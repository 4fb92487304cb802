"""`checkrein lock`."""

import sys
from pathlib import Path

from .._base.concurrency import run_blocking
from .._base.text import escape_controls
from .loading import load_for_inspection


def lock_file(file: Path, *, check: bool) -> int:
    agent = load_for_inspection(file)
    diff = run_blocking(agent.renew_lock(write=not check))
    if diff:
        print(escape_controls(diff))
    if check and diff:
        print(f"The servers differ from the lock. If the change is good, run: checkrein lock {file}", file=sys.stderr)
        return 1
    print("The lock is renewed." if diff else "The lock is up to date.", file=sys.stderr)
    return 0
