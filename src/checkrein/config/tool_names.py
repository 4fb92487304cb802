"""Checks the names that settings give tools, and reads the entries of `tools` in an agent file."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidatorFunctionWrapHandler, WrapValidator

from .._base.errors import SetupError, did_you_mean
from ..models.settings import CALL_MODES, ModelSettings
from ..tools.labels import LabelOptions
from ..types.hosted import WEB_SEARCH, HostedEntry, WebSearch
lazy from ..builtins.catalog import NAMES


def check_tool_names(settings: ModelSettings, names: Sequence[str], *, are_all: bool) -> None:
    """`are_all` is false if servers or toolsets will add more names once a run has opened them."""
    if (chosen := settings.chosen_tool) and are_all and chosen not in names:
        raise SetupError(
            f"tool_choice is 'auto', 'required', 'none' or the name of one of the agent's own tools, not {chosen!r}."
            + did_you_mean(chosen, [*CALL_MODES, *names]),
            setting=("tool_choice",),
        )
    for tool in settings.hosted_tools:
        if (name := WEB_SEARCH if isinstance(tool, WebSearch) else tool.definition.get("name")) in names:
            raise SetupError(f"The provider's tool {name!r} has the name of another. Rename yours.", setting=("tools",))


BuiltinEntry = dict[str, LabelOptions]


def is_builtin_entry(given: Any) -> bool:
    """Whether it is a built-in with options, as in `read: {labels: [untrusted]}`."""
    return isinstance(given, dict) and len(given) == 1 and str(*given).lower().removeprefix("nika:") in NAMES


def _name_or_hosted(given: Any, as_either: ValidatorFunctionWrapHandler) -> Any:
    """A union would report a mistake once for each of its members."""
    if given == {WEB_SEARCH: None} or (isinstance(given, str) and given.lower() == "websearch"):
        given = WEB_SEARCH
    if is_builtin_entry(given):
        return TypeAdapter(BuiltinEntry).validate_python(given)
    return as_either(given) if isinstance(given, str) and given else HostedEntry.model_validate(given)


def one_or_many(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


ToolEntry = Annotated[Annotated[str, Field(min_length=1)] | HostedEntry | BuiltinEntry, WrapValidator(_name_or_hosted)]
