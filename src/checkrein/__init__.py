"""Checkrein: an agent loop that checks before it acts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:  # So that `checkrein --help` starts at once.
    from ._base.lazy import lazy_names

    __getattr__, __dir__ = lazy_names(__name__)
