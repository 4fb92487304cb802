"""Things outside the project that some tests need."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
RECORDINGS = SHARED / "recordings"


def require(present, what):
    """Skip for users who lack it. CI installs everything, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_shared(present, what):
    """Third-party data is not ours to ship, so only a clone with `../shared` beside it must have it."""
    if not present:
        (pytest.fail if SHARED.exists() else pytest.skip)(f"needs {what}")
