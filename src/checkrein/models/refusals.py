"""Refuses, when a model is set up, each setting that the provider's row says it cannot honour."""

import re

from .._base.errors import SetupError
from ..types.hosted import WebSearch
from .providers import Provider, for_model
from .settings import ModelSettings


class Refusals:
    def __init__(self, provider: Provider, model: str, settings: ModelSettings) -> None:
        self._provider, self._model, self._settings = provider, model, settings
        self._name = f"{provider.name}/{model}"

    def check(self) -> None:
        self._sampling()
        self._reasoning()
        self._calls()
        self._output()
        self._hosted()

    def error(self, setting: str, fix: str) -> SetupError:
        words = f"{self._name} does not take {setting}={getattr(self._settings, setting)!r}{fix}."
        return SetupError(words, setting=(setting,))

    def _is(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._model))

    def _sampling(self) -> None:
        provider, settings = self._provider, self._settings
        given = [name for name in ("temperature", "top_p") if getattr(settings, name) is not None]
        for name in given:
            if self._is(provider.refuses_temperature):
                raise self.error(name, ", or any other. Remove the setting")
            if settings.thinks and self._is(provider.refuses_temperature_thinking):
                raise self.error(name, " while it thinks. Remove one of the two")
        if len(given) == 2 and self._is(provider.refuses_temperature_with_top_p):
            raise self.error("top_p", " together with a temperature. Remove one of the two")
        if (settings.temperature or 0) > provider.highest_temperature:
            raise self.error("temperature", f". Set it to {provider.highest_temperature:g} or less")
        if settings.seed is not None and not provider.seed_field:
            raise self.error("seed", ", or any other. Remove the setting")

    def _reasoning(self) -> None:
        provider, settings = self._provider, self._settings
        if 0 < settings.thinking_tokens < (smallest := for_model(provider.smallest_budget, self._model, 0)):
            raise self.error("thinking_budget", f". Set it to {smallest} or more")
        levels = for_model(provider.efforts, self._model, None)
        if settings.reasoning_effort and levels is not None and settings.reasoning_effort not in levels.split():
            fix = f"Use one of: {', '.join(levels.split())}" if levels else "It has no levels"
            raise self.error("reasoning_effort", f". {fix}. A model that thinks by tokens takes thinking_budget")

    def _calls(self) -> None:
        provider, settings = self._provider, self._settings
        if settings.forces_call and self._is(provider.refuses_forced_tools):
            raise self.error("tool_choice", ". Remove it, and ask for the call in the prompt")
        if settings.chosen_tool and not provider.takes_chosen_tool:
            raise self.error("tool_choice", ". Remove it, and ask for the call in the prompt")
        if settings.parallel_tool_calls is False and not provider.takes_parallel_switch:
            raise self.error("parallel_tool_calls", ". Remove it, and ask for one call at a time in the prompt")

    def _output(self) -> None:
        provider, settings = self._provider, self._settings
        if settings.output_mode == "native":
            if self._is(provider.refuses_native_output):
                raise self.error("output_mode", ". Use 'tool'")
            if (settings.has_own_tools or settings.hosted_tools) and self._is(provider.native_output_excludes_tools):
                raise self.error("output_mode", " together with tools. Use 'tool'")

    def _hosted(self) -> None:
        provider, settings = self._provider, self._settings

        def error(what: str) -> SetupError:
            return SetupError(f"{self._name} does not take {what}.", setting=("tools",))

        searches = [tool for tool in settings.hosted_tools if isinstance(tool, WebSearch)]
        if len(searches) > 1:
            raise error("WebSearch twice. Remove one")
        for search in searches:
            if provider.search_options is None:
                raise error("WebSearch. Search with a function or an MCP server, or give its own form in Hosted({...})")
            for option in search.model_dump(exclude_defaults=True, exclude={"labels"}).keys() - provider.search_options:
                raise error(f"{option} in WebSearch. Remove it")
            if search.max_uses and len(settings.hosted_tools) > 1 and provider.dialect == "responses":
                raise error("max_uses beside a Hosted tool, whose calls it would count too. Remove max_uses")
        if settings.hosted_tools and settings.has_own_tools and self._is(provider.hosted_excludes_tools):
            raise error("its own tools together with yours, the output tool included. Use a later model")
        if settings.hosted_tools and settings.tool_choice == "none":
            raise self.error("tool_choice", " together with tools that it runs itself. Remove one of the two")
