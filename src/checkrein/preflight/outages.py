"""Telling a failure that may pass from one that will not, and how long the server asks us to wait."""

import re
import ssl

import httpx2

from .causes import causes_of
from .retry_after import retry_after

_NETWORK_FAULTS = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)


class HttpFailure(httpx2.RequestError):
    """A request was answered with an error status. The message quotes nothing else of the reply."""

    def __init__(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        self.retry_after = delay_asked_by(response)
        wait = f", try again in {self.retry_after:.0f} s" if self.retry_after else ""
        super().__init__(f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".rstrip() + wait)


def delay_asked_by(response: httpx2.Response) -> float | None:
    """The seconds in Retry-After, or 0 if there are none. None if the status is not one that may pass."""
    if response.status_code not in (408, 429) and (not response.is_server_error or response.status_code in (501, 505)):
        return None
    return retry_after(response.headers) or 0.0


def proxy_status(error: BaseException) -> int | None:
    """The status with which a proxy refused to open a tunnel. httpx2 keeps it only in the message."""
    refusals = (re.match(r"\d{3}", str(it)) for it in causes_of(error) if isinstance(it, httpx2.ProxyError))
    return next((int(found[0]) for found in refusals if found), None)


def delay_after(error: BaseException) -> float | None:
    """As `delay_asked_by`, for the error of a request."""
    causes = causes_of(error)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return None
    if status := proxy_status(error):
        return delay_asked_by(httpx2.Response(status))
    first = next((cause for cause in causes if isinstance(cause, httpx2.RequestError)), None)
    if isinstance(first, HttpFailure):
        return first.retry_after
    return 0.0 if isinstance(first, _NETWORK_FAULTS) else None
