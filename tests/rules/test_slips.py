"""Rules as people write them in YAML. Each works, or its error names the fix."""

import re

import pytest

from checkrein import Agent, Mock, Rule, RuleApplied, SetupError

SLIPS = {
    "when: ! args.message.contains('x')": "Quote a value that starts with !",
    "when: !has(args.level)": "Quote a value that starts with !",
    "when: !labels.exists(it, it == 'a')": "Quote a value that starts with !",
    "when: !args['message']": "Quote a value that starts with !",
    "when: 'untrusted' in labels": "needs others around all of it",
    "when: args.message == 'a' and true": "Write && for",
    "when: args.message == 'a' OR true": "Write || for",
    "when: args.message not in ['a']": "Write !(a in b)",
    "when: args.message = 'a'": "Write == to compare",
    "when: context.vip == True": "in lower case",
    "when: args.level != None": "Write null",
    "when: args.message == \u201ca\u201d": "straight quotes",
    "when: len(args.message) > 1": "size(x)",
    "when: size(args.message) > 1,000": "no separator",
    "when: message == 'a'": "args.message",
    "- {tool: log, when: calls.exists(c, c.ok)}": "a value that holds a comma needs quotes",
    "- {tool: log, when: args.level in ['info']}": "a value that holds brackets needs quotes",
    "- tool: L*": "Did you mean 'l*'?",
    "- tool: log, sleep": "[log, sleep]",
}


@pytest.mark.parametrize(("line", "fix"), SLIPS.items())
def test_a_slip_gives_its_line_and_its_fix(line, fix, tmp_path):
    text = f"model: mock\ntools: [log, sleep]\nrules:\n- tool: log\n{'  ' * (line[0] != '-')}{line}\n"
    (tmp_path / "agent.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(SetupError, match=rf"agent.yaml:5: .*{re.escape(fix)}"):
        Agent.from_file(tmp_path / "agent.yaml")


@pytest.mark.parametrize("when", ["args.note.matches('[0-9]{4}')", "matches(args.note, r'\\d{4}')"])
@pytest.mark.parametrize(("note", "actions"), [("card 1234", ["ask"]), ("card 123", []), (None, ["deny"])])
async def test_matches_searches_text_and_denies_anything_else(when, note, actions):
    def send(note: str | None) -> None: ...

    agent = Agent(
        Mock([Mock.call("send", note=note), "Done."]), tools=[send], rules=[Rule("send", when=when, then="ask")]
    )
    assert [it.action for it in (await agent.run("Go.")).events if isinstance(it, RuleApplied)] == actions
