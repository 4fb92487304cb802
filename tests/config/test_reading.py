"""Files that are not quite plain files of plain text."""

import os

import pytest

from checkrein import Agent, SetupError


def test_what_a_shell_substitutes_for_a_file_is_read():
    reader, writer = os.pipe()
    os.write(writer, b"model: mock\nprompt: Piped.")
    os.close(writer)
    with open(reader):
        assert Agent.from_file(f"/dev/fd/{reader}").prompt == "Piped."


@pytest.mark.parametrize(
    ("text", "words"),
    [("model:\xa0mock\nname: a", "no-break space"), ("name: \x1b[32ma", "control character"), ("<<: ~", "merged")],
)
def test_a_cause_that_is_hard_to_see_is_named_once(text, words, tmp_path):
    (path := tmp_path / "agent.yaml").write_text(text, "utf-8")
    with pytest.raises(SetupError, match=words) as raised:
        Agent.from_file(path)
    assert str(raised.value).count("agent.yaml") == 1
