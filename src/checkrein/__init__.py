"""Checkrein: an agent loop that checks before it acts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:

    def __getattr__(name):
        """The public names load on first use, so that `checkrein --help` starts at once."""
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'checkrein' has no attribute {name!r}")
        import checkrein._public as _public

        globals().update({public: getattr(_public, public) for public in _public.__all__}, __all__=_public.__all__)
        if name not in globals():
            raise AttributeError(f"module 'checkrein' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
