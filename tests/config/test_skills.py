"""Skills."""

import pytest

from checkrein import Agent, Mock, SetupError
from tests.support.calling import make_calls

SKILL = (
    "---\nname: pdf-forms\ndescription: >\n  Fills forms.\nlicense: MIT\n---\n\nUse reference.md.\n\n---\nThe end.\n"
)


def system_of(**settings):
    mock = Mock(["Done."])
    Agent(mock, **settings).run_sync("Go.")
    return mock.requests[0].system


def test_skills_come_before_the_system_prompt_in_order(tmp_path):
    (tmp_path / "z.md").write_text("Zed.\n\n")
    (tmp_path / "a.md").write_text("---\nnot: front matter\n---\n")
    skills = {"tone": tmp_path / "z.md", "rules": str(tmp_path / "a.md")}
    assert (
        system_of(skills=skills, system="Own.")
        == "# Skill: tone\n\nZed.\n\n# Skill: rules\n\n---\nnot: front matter\n---\n\nOwn."
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("SKILL.md", SKILL),
        ("skill.md", "\ufeff" + SKILL.replace("\n", "\r\n")),
        ("SKILL.md", SKILL.replace("name", "Name")),
    ],
)
@pytest.mark.parametrize("given", ["", "forms"])
def test_an_agent_skills_folder_reads_the_same_however_it_is_saved(name, content, given, tmp_path):
    (tmp_path / "forms").mkdir()
    (tmp_path / "forms" / name).write_bytes(content.encode())
    assert (
        system_of(skills=[tmp_path / given])
        == "# Skill: pdf-forms\n\nFills forms.\n\nUse reference.md.\n\n---\nThe end."
    )


async def test_a_skills_other_files_can_be_read_but_not_changed(tmp_path):
    for folder in ("skill", "root"):
        (tmp_path / folder).mkdir()
    (tmp_path / "skill/SKILL.md").write_text(SKILL)
    (reference := tmp_path / "skill/reference.md").write_text("Details.")
    calls = [Mock.call("read", file_path=str(reference)), Mock.call("write", file_path=f"{reference}.new", content="")]
    results = await make_calls(["read", "write"], *calls, skills=[tmp_path / "skill"], root=tmp_path / "root")
    assert [result.outcome for result in results] == ["ok", "error"]


def test_an_agent_keeps_the_text_that_it_read_and_a_new_one_sees_a_change(tmp_path):
    (file := tmp_path / "a.md").write_text("Old.")
    mock = Mock(["Done."])
    agent = Agent(mock, skills=[file])
    file.write_text("Newer.")
    agent.run_sync("Go.")
    assert (mock.requests[0].system[-4:], system_of(skills=[file])[-6:]) == ("Old.", "Newer.")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("other.md", b"", "no SKILL.md"),
        ("SKILL.md", b" ", "empty"),
        ("SKILL.md", "é".encode("cp1252"), "not UTF-8"),
        ("SKILL.md", b"---\nname: [\n---\nx", "SKILL.md:3: Not valid YAML"),
    ],
)
def test_a_skill_that_cannot_be_used_is_a_setup_error(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SetupError, match=words):
        Agent("mock", skills=[tmp_path])
    with pytest.raises(SetupError, match="missing.md: No such file"):
        Agent("mock", skills={"a": tmp_path / "missing.md"})
