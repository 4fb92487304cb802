"""Valid input is taken as it was meant, and damaged input is read or refused; nothing else is raised.

FUZZ_EXAMPLES=5000 searches for minutes.
"""

import copy
import html
import io
import json
import os
import sqlite3
import uuid
from contextlib import closing, redirect_stdout, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML as Yaml

from checkrein import Agent, CheckreinError, Emitted, Length, Mock, MockCall, SubAgentEvent
from checkrein._base.secrets import MARK, Secrets, StreamRedactor
from checkrein.answer.output_tool import Candidate
from checkrein.cli.audit import show
from checkrein.cli.init import write_agent_file
from checkrein.journal import codec

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "50")))

WORDS = ["", "*", "#", "#/$defs/a", "${X}", "~nobody/x", "\0", "\ud800", "http://[", "type", "text", "tool", "$ref"]
TEXT = st.sampled_from(WORDS) | st.text(max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
YAML = [
    *(
        "model: mock\n",
        "output:\n  schema:\n    enum: ",
        "name: ",
        "<<: ",
        "? ",
        ": ",
        "- ",
        "\n",
        "  ",
        "\t",
        "~",
        "a",
    ),
    *(
        "&a ",
        "*a",
        "[",
        "]",
        "{",
        "}",
        ", ",
        "'",
        '"',
        "|",
        "---\n",
        "%YAML 1.1\n",
        "%YAML 9.9\n",
        "\ufeff",
        "\0",
        "\x85",
    ),
    *("!!int ", "!!bool ", "!!float ", "!!null ", "!!set ", "!!binary ", "! ", "!<%ff> ", "0x", "0o", "_", ".inf", "1"),
    *('"\\ud800"', '"\\UFFFFFFFF"', "=", "\udcff"),
]
SCHEMA = {
    "type": "object",
    "$defs": {"a": {"anyOf": [{"type": "string", "pattern": "a"}, {"type": "array", "items": {"$ref": "#/$defs/a"}}]}},
    "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"enum": [1], "format": "date", "multipleOf": 0.5}},
    "required": ["a"],
}
AGENT = {
    "model": "mock",
    "system": "S",
    "tools": ["read"],
    "root": ".",
    "protect": ["a"],
    "journal": "j",
    "skills": [],
    "mcp": {"a": {"command": "x y", "env": {"A": "b"}, "cwd": ".", "allow": "*"}, "b": {"url": "http://u:p@localhost"}},
    "guardrails": [{"type": "regex", "pattern": "a"}, {"type": "schema", "json_schema": SCHEMA}],
    "completion": {"mode": "pattern", "patterns": [{"value": "a", "type": "regex"}], "confidence": {"threshold": 1}},
    "output": {"schema": SCHEMA},
    "limits": {"max_turns": 1},
}
SERVERS = {
    "mcpServers": {
        "a": {"command": "x", "args": ["--key", "k"], "env": {"KEY": "k"}, "cwd": ".", "autoApprove": ["t"]},
        "b": {"url": "http://u:p@localhost/?key=k", "headers": {"Authorization": "Bearer k"}, "type": "http"},
    }
}
# Valid text: what YAML, JSON and HTML must quote or escape, and what they could take for another type.
PHRASES = st.lists(
    st.sampled_from(
        ["no", "1.0", "null", "~", "a: b", "#c", "- d", "'", '"', "\\", "<b>", "&e", "*", "{f}", "é", "😀"]
    ),
    min_size=1,
    max_size=4,
).map(" ".join)
NAMES = st.from_regex("[a-z][a-z0-9]{0,7}", fullmatch=True)


def places(data):
    for key, child in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield data, key
        yield from places(child)


def damaged(draws, data):
    """The data with a few values dropped, replaced, or copied from elsewhere in it."""
    data = json.loads(json.dumps(data))
    for _ in range(draws.draw(st.integers(1, 3))):
        if found := list(places(data)):
            (holder, key), (other, name) = (found[draws.draw(st.integers(0, len(found) - 1))] for _ in range(2))
            if (how := draws.draw(st.integers(0, 3))) == 0:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(other[name]) if how == 1 else draws.draw(VALUES)
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def recorded(folder):
    """An agent, the history of a run of it, and the run's export."""
    helper = Agent(Mock(["Helped."]), name="helper")
    script = [[Mock.call("helper", prompt="Help."), Mock.call("emit", name="n")], "Far too long.", "Done."]
    agent = Agent(Mock(script), tools=[helper, "emit"], guardrails=[Length(max_words=1)], journal=folder / "journal.db")
    result = agent.run_sync("Go. " * 2000, run_id="r")  # Long enough for the journal to set it aside.
    agent.export("r", folder / "run.json")
    return agent, result.messages, json.loads((folder / "run.json").read_text())


@fuzz
@given(pieces=st.lists(st.sampled_from(YAML), max_size=12))
@example(pieces=["<<: ~"])
@example(pieces=["schema: !!bool a"])
def test_yaml_in_an_agent_file_or_a_skill(pieces, folder):
    content = "".join(pieces).encode(errors="surrogateescape")
    (folder / "agent.yaml").write_bytes(content)
    (folder / "SKILL.md").write_bytes(b"---\n%s\n---\nText." % content)
    with suppress(CheckreinError):
        Agent.from_file(folder / "agent.yaml")
    with suppress(CheckreinError):
        Agent("mock", skills=[folder]).run_sync("Go.")


@fuzz
@given(
    system=PHRASES,
    skill=PHRASES,
    style=st.sampled_from([None, "'", '"', "|", ">"]),
    flow=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_valid_yaml_in_any_style_reaches_the_model(system, skill, style, flow, newline, encoding, folder):
    def dump(**data):
        writer = Yaml(typ="safe", pure=True)
        writer.default_style, writer.default_flow_style = style, flow
        writer.dump(data, text := io.StringIO())
        return text.getvalue()

    (folder / "SKILL.md").write_text(
        f"---\n{dump(name='tone', description=system)}---\nSay {skill}.", encoding, None, newline
    )
    (folder / "agent.yaml").write_text(dump(model="mock", system=system, skills=["SKILL.md"]), encoding, None, newline)
    Agent.from_file(folder / "agent.yaml", model=(model := Mock(["Done."]))).run_sync("Go.")
    assert f"Say {skill}." in model.requests[0].system
    assert model.requests[0].system.endswith(f"\n{system}")


@fuzz
@given(
    left_out=st.sets(st.sampled_from(sorted(AGENT.keys() - {"model", "system", "limits", "root", "tools"}))),
    system=PHRASES,
    turns=st.integers(1, 999),
)
def test_valid_settings_of_an_agent_file_are_taken(left_out, system, turns, folder):
    written = {key: AGENT[key] for key in AGENT if key not in left_out} | {
        "system": system,
        "limits": {"max_turns": turns},
    }
    (folder / "agent.yaml").write_text(json.dumps(written, ensure_ascii=False), "utf-8")
    read = Agent.from_file(folder / "agent.yaml").settings
    assert (read.system, read.limits.max_turns) == (system, turns)
    assert len(read.guardrails) == len(written.get("guardrails", []))


@fuzz
@given(draws=st.data())
def test_the_settings_of_an_agent_file(draws, folder):
    (folder / "agent.yaml").write_text(json.dumps(damaged(draws, AGENT)))
    with suppress(CheckreinError):
        Agent.from_file(folder / "agent.yaml")


@fuzz
@given(draws=st.data())
def test_imported_mcp_settings(draws, folder):
    (folder / "mcp.json").write_text(json.dumps(damaged(draws, SERVERS)))
    (folder / "new.yaml").unlink(missing_ok=True)
    with suppress(CheckreinError):
        write_agent_file(folder / "new.yaml", folder / "mcp.json", "mock")


@fuzz
@given(servers=st.dictionaries(NAMES, st.lists(PHRASES, max_size=3), min_size=1, max_size=3))
def test_valid_mcp_settings_become_an_agent_file_with_the_same_commands_and_no_secret(servers, folder):
    entries = {name: {"command": "x", "args": args, "env": {"TOKEN": "planted-1"}} for name, args in servers.items()}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    (file := folder / "new.yaml").unlink(missing_ok=True)
    write_agent_file(file, folder / "mcp.json", "mock")
    assert "planted" not in file.read_text("utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKEN", "from-the-environment")
        read = {it.label: (it.command, it.env) for it in Agent.from_file(file).settings.tools}
    assert read == {name: (("x", *args), {"TOKEN": "from-the-environment"}) for name, args in servers.items()}


@fuzz
@given(
    answer=st.fixed_dictionaries(
        {"a": st.recursive(PHRASES.map("a{}".format), lambda inner: st.lists(inner, max_size=3), max_leaves=5)},
        optional={"b": st.just(1)},
    ),
    form=st.sampled_from(["call", "{}", "```json\n{}\n```"]),
)
def test_an_answer_that_fits_its_schema_is_the_output(answer, form):
    reply = Mock.call("submit_result", **answer) if form == "call" else form.format(json.dumps(answer))
    result = Agent(Mock([reply]), output=SCHEMA).run_sync("Go.")
    assert (result.ok, result.output, result.retry_count) == (True, answer, 0)


@fuzz
@given(draws=st.data(), explicit=st.booleans())
def test_a_schema_and_an_answer(draws, explicit):
    answer = damaged(draws, {"a": ["a", ["a"]], "b": 1})
    script = [
        MockCall("complete", json.dumps({"result": answer})),
        json.dumps(answer),
        f"```\n{json.dumps(answer)}\n```",
    ]
    with suppress(CheckreinError):
        agent = Agent(Mock(script), output=damaged(draws, SCHEMA), completion="explicit" if explicit else None)
        agent.run_sync("Go.").to_json()


@fuzz
@given(draws=st.data())
def test_a_history(draws, recorded):
    with suppress(CheckreinError):
        chat = Agent("mock").chat(damaged(draws, recorded[1]))
        chat.send_sync("Go on.")
        json.dumps(chat.history)


@fuzz
@given(turns=st.lists(st.tuples(PHRASES, PHRASES), max_size=4))
def test_a_valid_history_reaches_the_model_whole(turns):
    said = [pair for turn in turns for pair in zip(["user", "assistant"], turn, strict=True)]
    agent = Agent(model := Mock(["Done."]))
    saved = json.dumps(agent.chat([{"role": role, "content": text} for role, text in said]).history)
    assert agent.chat(json.loads(saved)).send_sync("Go on.").output == "Done."
    assert [(it.role, it.text) for it in model.requests[0].messages] == [*said, ("user", "Go on.")]


def saved_run(folder, notes, answer):
    """An agent, the id of a run in which it called a tool with each note and then answered, and the calls made."""
    calls = []

    def note(text: str) -> str:
        calls.append(text)
        return text

    script = Mock([*(Mock.call("note", text=f"{number} {text}") for number, text in enumerate(notes)), answer])
    agent = Agent(script, tools=[note], journal=folder / "valid.db")
    return agent, agent.run_sync("Go.", run_id=uuid.uuid4().hex).run_id, calls


@settings(fuzz, max_examples=fuzz.max_examples // 3)
@given(notes=st.lists(PHRASES, max_size=3), answer=PHRASES)
def test_a_valid_export_replays_to_the_same_answer_and_calls_no_tool(notes, answer, folder):
    agent, run_id, calls = saved_run(folder, notes, answer)
    agent.export(run_id, file := folder / f"{run_id}.json")
    assert (agent.replay_sync(file).output, len(calls)) == (answer, len(notes))


@settings(fuzz, max_examples=fuzz.max_examples // 3)
@given(notes=st.lists(PHRASES, max_size=3), answer=PHRASES)
def test_valid_saved_events_are_shown_in_every_form(notes, answer, folder):
    _, run_id, calls = saved_run(folder, notes, answer)

    def shown(form):
        with redirect_stdout(io.StringIO()) as out:
            show(run_id, str(folder / "valid.db"), form)
        return out.getvalue()

    data = json.loads(shown("json"))
    assert (data["broken"], [it["text"] for it in data["events"] if it["type"] == "ToolFinished"]) == (None, calls)
    for page in (shown("text"), html.unescape(shown("html"))):
        assert all(text in page for text in [*calls, answer])


@fuzz
@given(draws=st.data())
def test_an_exported_run(draws, recorded, folder):
    agent, _, export = recorded
    (folder / "damaged.json").write_text(json.dumps(damaged(draws, export)))
    with suppress(CheckreinError):
        agent.replay_sync(folder / "damaged.json")


@fuzz
@given(draws=st.data(), form=st.sampled_from(["text", "json", "html"]))
def test_a_saved_event(draws, form, recorded, folder):
    journal = folder / "damaged.db"
    with closing(sqlite3.connect(folder / "journal.db")) as whole, closing(sqlite3.connect(journal)) as db, db:
        whole.backup(db)
        (body,) = draws.draw(st.sampled_from(db.execute("SELECT body FROM events ORDER BY body").fetchall()))
        changed = json.dumps(damaged(draws, json.loads(body))).encode()
        db.execute("UPDATE events SET body = ? WHERE body = ?", [changed, body])
    with suppress(CheckreinError), redirect_stdout(io.StringIO()):
        show("r", str(journal), form)


@fuzz
@given(payload=st.dictionaries(st.text(), st.lists(st.text().map(lambda text: text * 1000), max_size=3), max_size=3))
def test_an_event_comes_back_from_the_journal_as_it_went_in(payload):
    event = SubAgentEvent("a/b", Emitted("name", payload))
    body, blobs = codec.encode(event)
    assert codec.decode(body, blobs.__getitem__) == event


@fuzz
@given(pieces=st.lists(st.sampled_from(["abab", "ab", "a", "cdcd", "cd", "d", " ", "ababcdcd", "abcd"]), max_size=12))
def test_no_way_of_splitting_a_stream_shows_a_secret_or_loses_other_text(pieces):
    secrets = Secrets(["ababcdcd", "cdcdabcd"])
    redactor, whole = StreamRedactor(secrets), "".join(pieces)
    shown = "".join(map(redactor.feed, pieces)) + redactor.flush()
    assert secrets.redact(shown) == shown
    assert shown == whole if secrets.redact(whole) == whole else MARK[3:] in shown


@fuzz
@given(text=st.text(st.sampled_from('\\"un\n\b\0é€😀')))
def test_guardrails_read_the_text_of_a_typed_answer_as_it_was_meant(text):
    assert Candidate(json.dumps(text, ensure_ascii=False), text, is_json=True).as_read == f'"{text}"'


@pytest.mark.parametrize("change", [{"at": {}}, {"run_id": "unheard of"}])
def test_an_export_with_a_damaged_sub_agent_is_refused(change, recorded, folder):
    agent, export = recorded[0], copy.deepcopy(recorded[2])
    next(event for event in export["events"] if event["type"] == "SubAgentEvent").update(change)
    (folder / "damaged.json").write_text(json.dumps(export))
    with pytest.raises(CheckreinError, match="is not a run"):
        agent.replay_sync(folder / "damaged.json")
