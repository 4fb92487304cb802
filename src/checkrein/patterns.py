"""Regular expressions that run in linear time, whoever wrote the pattern or the text."""

import functools
from typing import Annotated, Protocol

from pydantic import AfterValidator


class Pattern(Protocol):
    def search(self, text: str) -> object | None: ...

    def fullmatch(self, text: str) -> object | None: ...


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Pattern:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)  # type: ignore[no-any-return]
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"is not a valid RE2 pattern ({reason}); RE2 has no look-around or back-references") from None


def _compiles(pattern: str) -> str:
    if not pattern.strip():
        raise ValueError("cannot be blank")
    compile_pattern(pattern)
    return pattern


RegularExpression = Annotated[str, AfterValidator(_compiles)]
