"""An A2A agent, as the caller describes it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, SecretStr, ValidationInfo, model_validator

from ..._base.files import read_json
from ..._base.options import Seconds
from ...preflight import interfaces
from ..settings import ServerSettings

if TYPE_CHECKING:
    from ssl import SSLContext

    from ...tools.context import RunContext

Json = dict[str, Any]


def _loaded(given: Any, info: ValidationInfo) -> Any:
    """A copy of the data, or the contents of the JSON file that it names."""
    if isinstance(given, str | os.PathLike):
        return read_json((info.context or {}).get("folder", Path()) / Path(given).expanduser())
    if hasattr(given, "DESCRIPTOR"):  # The SDK's own AgentCard.
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(given)
    return copy.deepcopy(given)


def _key_set(given: Any, info: ValidationInfo) -> Any:
    keys = _loaded(given, info)
    keys = keys.get("keys", [keys]) if isinstance(keys, Mapping) else keys
    if not keys and given != ():
        raise ValueError("holds no key, so no signature would be required")
    return keys


class A2ASettings(ServerSettings):
    """An A2A agent: its `url`, or a `card` that you have chosen."""

    card: Annotated[Json, BeforeValidator(_loaded, Json | str)] | None = None
    """An agent card, or the path of one, to use in place of the one that the agent serves."""
    trusted_keys: Annotated[tuple[Json, ...], BeforeValidator(_key_set, list[Json] | str)] = ()
    """Public JWKs, or the path of a key set. Only these can prove the card's signature."""
    description: str | None = None
    """What the model is told of the agent, in place of the card's words."""
    ask: bool = False
    """Have a person approve every message."""
    idempotent: bool = False
    """A message may be repeated after a call whose outcome is unknown."""
    idle_timeout: Seconds | None = None
    """The longest that a task may show no progress, in seconds. By default, only `timeout` applies."""

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not self.url:
            if not (offered := interfaces(self.card or {})):
                raise ValueError("an A2A agent needs a `url`, or a `card` that names a JSON-RPC interface")
            self.__dict__["url"] = offered[0].url  # The model is frozen.
        return self


class A2A(A2ASettings):
    """An A2A agent as one tool: `A2A("https://fraud.example")` or `A2A(card=...)`.

    `auth` is a bearer token, any `httpx2.Auth`, or a function that gives the current token and may take the
    `RunContext`.
    """

    main_setting = "url"

    if TYPE_CHECKING:

        def __init__(
            self,
            url: str | None = None,
            *,
            card: Any = None,
            name: str | None = None,
            description: str | None = None,
            trusted_keys: Sequence[Mapping[str, Any]] | Mapping[str, Any] | str | os.PathLike[str] = (),
            ask: bool = False,
            idempotent: bool = False,
            headers: Mapping[str, str | SecretStr] | None = None,
            auth: Any = None,
            proxy: str | SecretStr | None = None,
            ca: str | os.PathLike[str] | SSLContext | None = None,
            when: Callable[[RunContext], bool] | None = None,
            labels: Sequence[str] = (),
            optional: bool = False,
            timeout: float | None = 300,
            start_timeout: float | None = 60,
            idle_timeout: float | None = None,
        ) -> None: ...
