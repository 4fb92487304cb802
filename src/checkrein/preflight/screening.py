"""Which endpoints may be disclosed to the Guild. This reads the URL alone, and looks up no name."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from .urls import has_credentials, origin_of

LONGEST_URL = 500  # The Guild cuts a longer one.

_LOCAL_SUFFIX = re.compile(r"\.(local(host|domain)?|internal|intranet|private|corp|home|lan|arpa|test|invalid|onion)$")
# The last label starts with a letter, as resolvers read 127.1 and 0x7f.0x1 as addresses.
_DNS_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


class EndpointRefused(ValueError):
    """A URL is not fit to disclose. The message never repeats it, as it may hold a secret."""


def screen_endpoint(url: str, *, allow_loopback: bool = False) -> None:
    """Raise `EndpointRefused` unless `url` is plainly public or, where that is allowed, a literal loopback address."""
    if flaw := _flaw(url, allow_loopback):
        raise EndpointRefused(f"This endpoint cannot be disclosed to Agent Guild: {flaw}.")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and address.is_loopback


def _flaw(url: str, allow_loopback: bool) -> str | None:
    origin = origin_of(url)
    if origin is None or not url.isascii() or len(url) > LONGEST_URL:
        return f"it must be an http or https URL of at most {LONGEST_URL} ASCII characters, with no spaces"
    if has_credentials(url) or "?" in url or "#" in url:
        return "it has credentials, a query or a fragment. Remove them, or use the local prober"
    _, host, _ = origin
    if is_loopback(host):
        return None if allow_loopback else "it is a loopback address, which only a fixture takes. Use the local prober"
    return None if _is_public(host) else "its host is private or local-only. Use the local prober"


def _is_public(host: str) -> bool:
    address = _address(host)
    if address is None:
        name = host.removesuffix(".")
        return bool(_DNS_NAME.fullmatch(name)) and not _LOCAL_SUFFIX.search(name)
    # Several IPv6 ranges wrap an IPv4 address, which may be a private one.
    if isinstance(address, IPv6Address) and (address not in _GLOBAL_UNICAST or address.sixtofour or address.scope_id):
        return False
    return address.is_global and not address.is_multicast


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
