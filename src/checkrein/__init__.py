"""Checkrein: an agent loop that checks before it acts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:

    def __getattr__(name):
        """The public names load on first use, so that `checkrein --help` starts at once."""
        # Not submodules, which Python also asks for here.
        if name[0].isupper() or name in ("tool", "idempotency_key", "run_context", "__all__"):
            import checkrein._public as public

            globals().update({each: getattr(public, each) for each in public.__all__}, __all__=public.__all__)
        if name not in globals():
            raise AttributeError(f"module 'checkrein' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
