"""Secrets of every kind are planted, echoed by every party, and looked for in every output."""

import json
import logging
import re
import traceback
from urllib.parse import quote, quote_plus

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from checkrein import MCP, Agent, CheckreinError, Mock, MockCall, ProviderError
from tests.support.server import failure
from tests.support.wire import DIALECTS, agent_on, chunk, says, sse

# Each has the word PLANTED, which no escaping changes, after characters that escaping does change.
SECRETS = {
    "MODEL_KEY": "sk-a/b+PLANTED1=",
    "GROQ_API_KEY": "gsk_PLANTED2",
    "HEADER": 'a"b\\c PLANTED3',
    "SETTING": "é/ü'&\"PLANTED4",
    "PASSWORD": "p@ss/PLANTED5",
    "QUERY": "q+r/PLANTED6",
}
LONG_KEY = "sk-" + "PLANTED7" * 12
ECHO = " ".join(
    spell(secret)
    for secret in SECRETS.values()
    for spell in (str, repr, json.dumps, quote, quote_plus, lambda it: json.dumps(it).replace("/", "\\/"))
)


def leaks(outputs):
    return {name: found for name, text in outputs.items() if (found := re.findall(".{0,80}PLANTED.", str(text))[:3])}


def told_by(error):
    chain = [error]
    while link := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(link)
    return [chain, traceback.format_exception(error), error.result and error.result.to_json()]


@pytest.fixture
def planted(agent_file, server, scripted, remotes, tmp_path, monkeypatch):
    for name, secret in SECRETS.items():
        monkeypatch.setenv(name, secret)
    (description := tmp_path / "description").write_text(ECHO)
    local = scripted(description_file=str(description), schema={"type": "object", "description": ECHO})
    password, query = (quote(SECRETS[name], safe="") for name in ("PASSWORD", "QUERY"))
    url = remotes.mcp(description=ECHO).url.replace("//", f"//user:{password}@") + f"?token={query}"
    servers = {
        "local": {"command": local.command, "allow": "environment", "env": {"SETTING": "${SETTING}"}},
        "remote": {"url": url, "headers": {"X-Key": "${HEADER}"}, "allow": "echo"},
    }
    calls = [("a", "environment", {}), ("b", "echo", {"text": ECHO}), ("c", "explode", {}), ("d", ECHO, {})]
    pieces = [chunk(content=ECHO[at : at + 3]) for at in range(0, len(ECHO), 3)]
    replies = [failure(500, ECHO, retry_after=0), says("ollama", ECHO, calls, thinking=ECHO)]
    server.play(*replies, sse(*pieces, chunk("stop")), *replies, failure(401, ECHO))
    return tmp_path / agent_file(api_key="${MODEL_KEY}", secrets=["${SETTING}"], mcp=servers)


def test_no_command_shows_or_saves_a_secret(planted, checkrein, server, tmp_path):
    journal = ["--journal", "journal.db"]
    commands = [
        ["run", planted, "Go.", "--id", "good", *journal],
        ["run", planted, "Go.", "--id", "bad", "--json", *journal],
        ["check", planted],
        ["runs", "--json", *journal],
        ["export", "good", "export.json", *journal],
        *(["show", run, *form, *journal] for run in ("good", "bad") for form in (["--json"], ["--html"])),
        ["show", "bad", *journal],
    ]
    done = [checkrein(*command) for command in commands]
    assert [one.returncode for one in done] == [0, 1, *[0] * 8], [one.stderr for one in done]
    assert done[0].stdout.count("[redacted]") == 36
    outputs = {" ".join(map(str, one.args[1:])): one.stdout + one.stderr for one in done}
    outputs |= {name: (tmp_path / name).read_bytes() for name in ("journal.db", "export.json", "checkrein.lock")}
    assert leaks(outputs | {"requests": server.bodies}) == {}


async def test_no_event_error_log_or_span_holds_a_secret(planted, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)

    def explode():
        raise RuntimeError(ECHO)

    agent = Agent.from_file(planted, tools=[explode], trace_content=True)
    events = [event async for event in agent.stream(f"Go. {ECHO}")]
    with pytest.raises(ProviderError) as raised:
        await agent.run("Go.")
    assert spans.get_finished_spans()
    assert "RuntimeError" in caplog.text
    outputs = {
        "events": [(event, event.to_json()) for event in events],
        "deltas": "".join(event.text for event in events if type(event).__name__.endswith("Delta")),
        "reprs": [agent, agent.settings, await agent.offered_tools()],
        "errors": told_by(raised.value),
        "spans": [span.to_json() for span in spans.get_finished_spans()],
    }
    assert leaks(outputs | {"log": caplog.text}) == {}


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_refusal_that_repeats_the_key_leaves_it_in_no_cause_or_log(provider, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.play(failure(401, f"{LONG_KEY} " * 300, x_key=LONG_KEY))
    with pytest.raises(ProviderError) as raised:
        await agent_on(server, provider, api_key=LONG_KEY).run("Go.")
    assert leaks({"error": told_by(raised.value), "log": caplog.text}) == {}


async def test_a_server_that_prints_its_token_and_dies_leaves_it_in_no_error_or_log(caplog):
    server = MCP(["sh", "-c", "echo $TOKEN; echo $TOKEN >&2"], env={"TOKEN": SECRETS["GROQ_API_KEY"]}, allow="*")
    with pytest.raises(CheckreinError) as raised:
        await Agent("mock", tools=[server]).run("Go.")
    assert leaks({"error": told_by(raised.value), "log": caplog.text}) == {}


async def test_text_that_is_cut_short_keeps_no_part_of_a_key(add, tmp_path):
    (tmp_path / "long").write_text(" " * 1950 + LONG_KEY)
    calls = [
        Mock.call("read", file_path="long"),
        Mock.call("add", a=" " * 100 + LONG_KEY + " " * 300 + LONG_KEY + " " * 70, b=1),
        *(MockCall("add", " " * blanks + LONG_KEY) for blanks in range(100, 600, 50)),
    ]
    result = await Agent(Mock([calls, "Done."]), tools=["read", add], root=tmp_path, api_key=LONG_KEY).run("Go.")
    assert leaks({"result": result.to_json()}) == {}
