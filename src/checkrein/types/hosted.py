"""Tools that the provider runs, as a user declares them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, model_validator

from .._base.options import Names, Options

WEB_SEARCH = "web_search"


class WebSearch(Options):
    """The provider's own web search. The sources that it cites are in `result.citations`."""

    max_uses: Annotated[int, Field(ge=1)] | None = None
    """The most searches in one model call. A cost ceiling needs it."""
    allowed_domains: Names = ()
    """Search only these sites."""
    blocked_domains: Names = ()
    """Never search these sites."""
    labels: Names = ()
    """Labels that the conversation gets once the provider has searched, for rules to test."""

    @model_validator(mode="after")
    def _has_one_list(self) -> Self:
        for domain in (it for it in (*self.allowed_domains, *self.blocked_domains) if "," in it or " " in it.strip()):
            raise ValueError(f"{domain!r} is not one domain. Write a list, as in [a.example, b.example]")
        if self.allowed_domains and self.blocked_domains:
            raise ValueError("allowed_domains already blocks every other site. Remove blocked_domains")
        return self

    @property
    def most_searches(self) -> int | None:
        """How many searches one request can make, or None if nothing bounds its cost."""
        return self.max_uses

    def to_data(self) -> dict[str, Any]:
        """What the provider is asked for, as an agent file has it."""
        return {WEB_SEARCH: self.model_dump(mode="json", exclude_defaults=True, exclude={"labels"})}


class Hosted(Options):
    """Any tool that the provider runs: `Hosted({"type": "code_execution_20260120", "name": "code_execution"})`."""

    main_setting: ClassVar = "definition"

    definition: Annotated[dict[str, JsonValue], Field(min_length=1, repr=False)]  # It may hold a token.
    """The tool in the provider's own form. It is sent as it is."""
    labels: Names = ()
    """Labels that the conversation gets once the provider has used the tool, for rules to test."""

    if TYPE_CHECKING:

        def __init__(self, definition: Mapping[str, Any], *, labels: Sequence[str] | str = ()) -> None: ...

    @property
    def most_searches(self) -> int | None:
        """How many searches one request can make, or None if nothing bounds its cost."""
        # Later versions of Anthropic's search also run code, which `max_uses` does not count.
        uses = self.definition.get("max_uses") if self.definition.get("type") == "web_search_20250305" else None
        return uses if type(uses) is int and uses > 0 else None

    def to_data(self) -> dict[str, Any]:
        """What the provider is asked for, as an agent file has it."""
        return {"hosted": self.definition}


class HostedEntry(Options):
    """A tool that the provider runs, as plain data in `tools`."""

    web_search: WebSearch | None = None
    """The provider's own web search."""
    hosted: Annotated[dict[str, JsonValue], Field(min_length=1)] | None = None
    """Any other tool, in the provider's own form."""
    labels: Names = ()
    """Labels that the conversation gets once the provider has used the tool, for rules to test."""

    @model_validator(mode="after")
    def _names_one_tool(self) -> Self:
        if (self.web_search is None) == (self.hosted is None):
            raise ValueError("must have either `web_search: {...}` or `hosted: {...}`")
        return self


def read_hosted(given: Any) -> Any:
    """An entry of `tools`, with the plain forms of a provider's tool made into the tool."""
    if isinstance(given, str):
        return WebSearch() if given == WEB_SEARCH else given
    if isinstance(given, dict) and given.keys() & {WEB_SEARCH, "hosted"}:
        given = HostedEntry(**given)
    if isinstance(given, HostedEntry):
        tool = given.web_search or Hosted(given.hosted or {})
        return tool.model_copy(update={"labels": (*tool.labels, *given.labels)}) if given.labels else tool
    return given
