"""The way to an endpoint: through which proxy, and trusting which certificates."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Route:
    """By default an endpoint is reached directly, and the system's certificate authorities are trusted."""

    proxy: str | None = field(default=None, repr=False)
    """The URL of an HTTP proxy, which may hold a user and a password."""
    ca: Path | ssl.SSLContext | None = None
    """A PEM file of authorities to trust besides the system's, or a TLS context to use as it is."""

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        """The TLS context that `ca` stands for."""
        if self.ca is None or isinstance(self.ca, ssl.SSLContext):
            return self.ca
        import httpx2  # It is slow to load, and this file must also run on Python 3.11, which has no lazy imports.

        context = httpx2.create_ssl_context()
        context.load_verify_locations(self.ca)
        return context


DIRECT = Route()
