"""Which files the file tools may touch."""

import os
import re
import stat
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from .._base.errors import ToolError
from ..tools.context import current_call

LARGEST_READ = 50 * 2**20
_JOURNAL_SUFFIXES = ("", "-wal", "-shm", "-journal")
# Searched in the path below the root. `.git` holds credentials, and hooks that git would run.
_SECRET = re.compile(
    r"(^|/)(\.env(rc|\.(?!(example|sample|template)$)[^/]*)?|[^/]*\.(env|pem|key|p12|pfx|jks|keystore|ppk)"
    r"|id_(rsa|dsa|ecdsa|ed25519)[^/.]*|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials)$"
    r"|(^|/)\.(git|ssh|aws|gnupg|kube|docker)(/|$)|(^|/)oauth\.sqlite3[^/]*$",
)


class Workspace:
    def __init__(self, root: Path, *, readable: Sequence[Path] = (), protected: Sequence[Path] = ()) -> None:
        """`readable` are folders outside the root that may be read. `protected` may not be changed."""
        self.root = root.resolve()
        self._readable = [folder.resolve() for folder in readable]
        self._protected = [Path(_folded(str(path.resolve()))) for path in protected]

    def resolve(self, written: str, *, to_change: bool = False) -> Path:
        """The real path, after every symlink, if the tools may use it."""
        try:
            path = Path(os.path.realpath(self.root / written))
        except ValueError:
            raise ToolError("That is not a valid path.") from None
        roots = [self.root] if to_change else [self.root, *self._readable]
        root = next((root for root in roots if path.is_relative_to(root)), None)
        if root is None:
            raise ToolError(f"{written} is outside the folder that you may use.")
        if is_secret(path.relative_to(root).as_posix()) or is_secret(Path(written).name) or self.is_journal(str(path)):
            raise ToolError(f"{written} may hold secrets, and cannot be used.")
        if to_change and any(map(Path(_folded(str(path))).is_relative_to, self._protected)):
            raise ToolError(f"{written} is part of your own set-up, and cannot be changed.")
        return path

    def is_journal(self, path: str) -> bool:
        journals = {one.shared.log.address for one in current_call()[0].payers} - {None}
        return _folded(path) in (_folded(f"{journal}{suffix}") for journal in journals for suffix in _JOURNAL_SUFFIXES)

    def shown(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()


def is_secret(relative_path: str) -> bool:
    return bool(_SECRET.search(_folded(relative_path)))


def _folded(path: str) -> str:
    """Many disks ignore letter case and how accents are encoded, so a refusal covers each spelling on every disk."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())


def read_regular_file(path: Path, shown: str) -> bytes:
    """Neither follows a link that was put there since the path was checked, nor waits on a pipe."""
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    try:
        with open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{shown} is not a regular file.")
            if status.st_size > LARGEST_READ:
                raise ToolError(f"{shown} is over the limit of {LARGEST_READ >> 20} MiB.")
            return file.read()
    except OSError as error:
        raise ToolError(f"Cannot read {shown}: {error.strerror}.") from None


def lines_of(content: bytes) -> list[str] | None:
    """The lines, numbered as an editor would; None if this is not text."""
    if b"\0" in content[:8192]:
        return None
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []
