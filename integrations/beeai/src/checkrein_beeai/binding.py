"""A BeeAI tool, paired with the endpoint that it calls."""

from beeai_framework.tools import AnyTool
from beeai_framework.tools.handoff import HandoffTool

from .preflight import EndpointRefused, Target, screen_endpoint


class RemoteToolBinding:
    """A pairing made by hand is taken on trust: BeeAI's tools do not show where they connect.

    Give a `Target` in place of the URL if the local prober needs credentials, a card or trusted keys.
    """

    def __init__(
        self,
        tool: AnyTool,
        endpoint: str | Target,
        *,
        allow_loopback_fixture: bool = False,
        allow_private: bool = False,
    ) -> None:
        if isinstance(endpoint, str):
            endpoint = Target(endpoint, "a2a" if isinstance(tool, HandoffTool) else "mcp")
        check_endpoint(endpoint.url, allow_loopback_fixture=allow_loopback_fixture, allow_private=allow_private)
        self._tool = tool
        self._target = endpoint

    @property
    def tool(self) -> AnyTool:
        return self._tool

    @property
    def target(self) -> Target:
        return self._target

    @property
    def endpoint(self) -> str:
        return self._target.url

    def __repr__(self) -> str:
        return f"RemoteToolBinding({self._tool.name!r}, {self._target!r})"


def check_endpoint(url: str, *, allow_loopback_fixture: bool, allow_private: bool) -> None:
    if allow_private:
        return
    try:
        screen_endpoint(url, allow_loopback=allow_loopback_fixture)
    except EndpointRefused as refusal:
        fix = "Bind it with allow_private=True for LocalProber, or allow_loopback_fixture=True in a test."
        raise EndpointRefused(f"{refusal} {fix}") from None
