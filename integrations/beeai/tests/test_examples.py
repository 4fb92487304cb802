"""The example file and the README's code, run as they are written."""

import re
import runpy
from pathlib import Path

import guarded_delegation
import pytest
from scripting import BROKEN, Eager, card_of

from checkrein_beeai import PreflightClient


@pytest.mark.parametrize(("checks", "text", "calls"), [({}, "echo: private words", 1), (BROKEN, "withheld", 0)])
async def test_the_example_delegates_only_when_allowed(checks, text, calls, remotes):
    agent, client = remotes.a2a(versions=["0.3"]), PreflightClient(fixture_origin=remotes.guild(checks=checks).url)
    answer, evidence = await guarded_delegation.delegate(
        Eager("remote_agent"), card_of(agent), "Go.", client=client, allow_loopback_fixture=True
    )
    assert (answer, agent.calls, evidence[0].endpoint) == (text, calls, agent.card["url"])


def test_running_the_example_only_prints_instructions(capsys):
    runpy.run_path(guarded_delegation.__file__, run_name="__main__")
    assert capsys.readouterr().out == guarded_delegation.__doc__ + "\n"


async def test_the_readmes_example_calls_a_working_server(remotes):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names := {})
    server = remotes.mcp()
    answer, evidence = await names["ask"](Eager(), server.url, {"echo"}, "Go.")
    assert ("echo: private words" in answer, server.calls, evidence[0].source) == (True, 1, "local")
