"""Input that would take all memory or time is refused in words, by a process that has little of either."""

import json
import multiprocessing
import os
import resource
import subprocess
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

from checkrein import Agent, CheckreinError, Mock, MockCall, Regex, Schema
from checkrein.cli.mcp_json import import_servers
from tests.support.calling import finished
from tests.support.processes import BIN

PROCESSES = multiprocessing.get_context("forkserver")
DEEP = "[" * 100_000 + "]" * 100_000
BACKTRACKS, ALMOST = "^(a+)+$", "a" * 100_000 + "!"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
NODE = {"type": "object", "properties": {"a": {"$ref": "#"}}}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def nested(levels, key="a", leaf=1):
    for _ in range(levels):
        leaf = {key: leaf}
    return leaf


def doubling(keyword):
    steps = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$defs": steps | {"d40": {"type": "null"}}, "$ref": "#/$defs/d0"}


def file(text, name="file"):
    Path(name).write_text(text)
    return Path(name)


def pipe():
    os.mkfifo("pipe")
    return Path("pipe")


def answering(text, **settings):
    return Agent(Mock([text] * 5), **settings).run_sync("Go.").reason


def calling(tool, call):
    file(ALMOST, "a" * 200)
    return finished(Agent(Mock([call, "Done."]), tools=[tool]).run_sync("Go."))[0].text


def spell(word: Annotated[str, pydantic.Field(pattern=BACKTRACKS)]):
    return word


def history(arguments):
    call = {"type": "tool_call", "id": "a", "name": "spell", "arguments": arguments}
    return Agent("mock").chat([{"role": "assistant", "content": [call]}])


def skill(path):
    return Agent("mock", skills=[path])


def replay(path):
    return Agent("mock").replay_sync(path)


def exported_with_sub_agents(levels):
    event = '{"type": "SubAgentEvent", "run_id": "a", "at": 1, "event": ' * levels + '{"type": "RunResumed"}'
    return file(f'{{"events": [{event}{"}" * levels}]}}')


CASES = {
    "a deep answer": (lambda: answering(DEEP, output=list), "not JSON"),
    "a deep answer at a guardrail": (lambda: answering(DEEP, guardrails=[Schema({})]), "recursion limit"),
    "deep arguments": (lambda: calling(spell, MockCall("spell", f'{{"word": {DEEP}}}')), "recursion limit"),
    "a deep schema": (lambda: Schema(nested(5000, "not", {})), "ecursion"),
    "many references": (lambda: Schema({"anyOf": [{"$ref": "#"}] * 20_000}), "over 2,000 references"),
    "a deep history": (lambda: history(nested(300)), "Message 1 of the history is not valid: recursion limit"),
    "a deeper history": (lambda: history(nested(50_000)), "Message 1 of the history is not valid"),
    "deep MCP settings": (lambda: import_servers(file(DEEP)), "nested too deeply"),
    "a long number": (lambda: import_servers(file("1" * 50_000)), "too many digits"),
    "many secrets": (
        lambda: import_servers(
            file(json.dumps({"servers": {"a": {"command": "x", "args": [f"--key={n}" for n in range(20_000)]}}}))
        ),
        "over 100 secrets",
    ),
    "a deep export": (lambda: replay(file(DEEP)), "nested too deeply"),
    "an export with deep sub-agents": (lambda: replay(exported_with_sub_agents(300)), "is not a run"),
    "deep YAML": (lambda: Agent.from_file(file(f"a: {DEEP}")), "100 levels"),
    "YAML aliases": (lambda: Agent.from_file(file(ALIASES)), "over 50,000 values"),
    "YAML aliases of long text": (
        lambda: Agent.from_file(file(f"system: &a {'x' * 200_000}\noutput: {{schema: {{enum: [{'*a, ' * 9000}]}}}}")),
        "over 50,000 values",
    ),
    "YAML aliases in a skill": (lambda: skill(file(f"---\n{ALIASES}---\nText.", "SKILL.md")), "over 50,000 values"),
    "a guardrail's pattern": (lambda: answering(ALMOST, guardrails=[Regex(BACKTRACKS)]), "must match"),
    "a huge pattern": (lambda: Regex("((a{1000}){1000}){1000}"), "not a valid RE2 pattern"),
    "a completion pattern": (
        lambda: answering(ALMOST, completion={"mode": "pattern", "patterns": [{"value": BACKTRACKS, "type": "regex"}]}),
        "complet",
    ),
    "grep": (lambda: calling("grep", Mock.call("grep", pattern=BACKTRACKS)), "Nothing matches"),
    "glob": (lambda: calling("glob", Mock.call("glob", pattern="*a" * 50 + "b")), "Nothing matches"),
    "a long glob": (lambda: calling("glob", Mock.call("glob", pattern="[" * 200_000)), "over the limit"),
    "a .gitignore": (
        lambda: file("*a" * 50 + "b", ".gitignore") and calling("glob", Mock.call("glob", pattern="b")),
        "Nothing matches",
    ),
    "a field's pattern": (lambda: calling(spell, Mock.call("spell", word=ALMOST)), "does not match"),
    "a schema's pattern with a back-reference": (
        lambda: answering(json.dumps(ALMOST), guardrails=[Schema({"pattern": r"^(a+)+\1$"})]),
        "backtracking",
    ),
    "a reference cycle": (lambda: answering("1", output={"$ref": "#", "type": "object"}), 'not of type "object"'),
    "a recursive union": (
        lambda: answering(json.dumps(nested(60)), output={"anyOf": [NODE, NODE | {"required": ["a"]}]}),
        "not valid under any",
    ),
    **{
        f"references that double in {keyword}": (
            lambda it=keyword: answering("1", output=doubling(it)),
            "no valid result",
        )
        for keyword in ("allOf", "anyOf", "oneOf")
    },
    **{
        f"{source} for {kind}": (lambda read=read, make=make: read(make()), words)
        for kind, read in {"an agent": Agent.from_file, "a skill": skill, "an export": replay}.items()
        for source, make, words in [("a pipe", pipe, "nothing wrote"), ("zeros", lambda: "/dev/zero", "not a file")]
    },
}


def attempt(name, folder):
    os.chdir(folder)
    capped()
    try:
        said = CASES[name][0]()
    except CheckreinError as error:
        said = error
    Path("said").write_text(str(said))


@pytest.mark.parametrize("name", CASES)
def test_the_library_refuses(name, tmp_path):
    (process := PROCESSES.Process(target=attempt, args=(name, tmp_path), daemon=True)).start()
    process.join()
    assert process.exitcode == 0
    assert CASES[name][1] in (tmp_path / "said").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "agent.yaml", "-"], "stdin is over the limit"),
        (["chat", "agent.yaml"], "stdin is over the limit"),
        (["run", "/dev/stdin"], "/dev/stdin is over the limit"),
        (["run", "agent.yaml", "Go.", "-a", "/dev/zero"], "not a file"),
        (["run", "agent.yaml", "Go.", "-a", "pipe.png"], "nothing wrote"),
    ],
)
def test_the_command_refuses_endless_input(arguments, words, agent_file, tmp_path):
    agent_file(model="mock")
    os.mkfifo(tmp_path / "pipe.png")
    with subprocess.Popen(["cat", "/dev/zero"], stdout=subprocess.PIPE) as endless:
        command = [BIN / "checkrein", *arguments]
        done = subprocess.run(command, stdin=endless.stdout, capture_output=True, cwd=tmp_path, preexec_fn=capped)
    assert (done.returncode, words in done.stderr.decode()) == (2, True), done.stderr
