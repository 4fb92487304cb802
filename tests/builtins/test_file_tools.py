"""read, write, edit, glob and grep."""

import os

import pytest

from checkrein import Agent, Mock
from tests.support.calling import finished, make_calls

TOOLS = ["read", "write", "edit", "glob", "grep"]


@pytest.fixture
def root(tmp_path):
    files = {
        "outside.txt": "planted",
        "root-sibling/a.txt": "planted",
        "root/a.py": "one\ntwo\nthree\nTWO\n",
        "root/src/b.py": "two\n",
        "root/src/c.ts": "",
        "root/src/.gitignore": "\ufeff!kept.log\r\n",
        "root/src/kept.log": "",
        "root/.gitignore": "build/\n*.log\n",
        "root/build/d.py": "two",
        "root/src/e.log": "two",
        "root/.env.example": "",
        **dict.fromkeys(
            [f"root/{name}" for name in (".env", ".ENV.local", "src/tls.pem", "id_rsa", ".git/config")], "planted"
        ),
    }
    for age, (name, text) in enumerate(files.items()):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        os.utime(path, (0, 1000 - age))
    for link, target in {"out": "../outside.txt", "up": "..", "alias": ".env", "dangling": "../new.txt"}.items():
        (tmp_path / "root" / link).symlink_to(target)
    return tmp_path / "root"


async def use(root, name, /, **arguments):
    (result,) = await make_calls(TOOLS, Mock.call(name, **arguments), root=root)
    return result


async def edit(root, file_path, *edits):
    calls = [Mock.call("edit", file_path=file_path, old_string=old, new_string=new) for old, new in edits]
    return (await make_calls(TOOLS, Mock.call("read", file_path=f"./{file_path}"), calls, root=root))[1:]


async def test_read_numbers_lines_and_pages(root):
    assert (
        await use(root, "read", file_path="a.py", offset=2, limit=2)
    ).text == "     2\ttwo\n     3\tthree\n[The file has 4 lines.]"
    (root / "win.txt").write_bytes("\ufeffé\u2028\r\nb".encode())
    assert (await use(root, "read", file_path=str(root / "win.txt"))).text == "     1\té\u2028\n     2\tb"


async def test_read_gives_images_and_refuses_what_is_not_a_text_file(root):
    (root / "a.PNG").write_bytes(b"\x89PNG\0")
    (root / "a.bin").write_bytes(b"\0")
    os.mkfifo(root / "pipe")
    assert (await use(root, "read", file_path="a.PNG")).media[0].mime_type == "image/png"
    assert {
        (await use(root, "read", file_path=name)).outcome for name in ("a.bin", "pipe", "src", "missing", "a\0")
    } == {"error"}


@pytest.mark.parametrize(
    "path",
    [
        *(
            "../outside.txt",
            "../root-sibling/a.txt",
            "out",
            "up/outside.txt",
            "up/new.txt",
            "dangling",
            "src/../../new.txt",
        ),
        *(".env", ".ENV.local", "alias", "src/tls.pem", "id_rsa", ".git/config", ".git/hooks/pre-commit"),
    ],
)
async def test_nothing_outside_the_root_and_no_secret_is_touched(path, root):
    before = {file: file.read_bytes() for file in root.parent.rglob("*") if file.is_file()}
    results = [
        await use(root, "read", file_path=path),
        await use(root, "write", file_path=path, content="x"),
        await use(root, "grep", pattern="planted", path=path, output_mode="content"),
        *await edit(root, path, ("planted", "x")),
    ]
    assert {result.outcome for result in results} == {"error"}
    assert {file: file.read_bytes() for file in root.parent.rglob("*") if file.is_file()} == before


async def test_write_makes_new_files_only(root):
    assert (await use(root, "write", file_path="new/deep/é.txt", content="a\r\nb")).outcome == "ok"
    assert (await use(root, "write", file_path="new/deep/é.txt", content="other")).outcome == "error"
    assert [(file.name, file.read_bytes()) for file in (root / "new/deep").iterdir()] == [("é.txt", b"a\r\nb")]


async def test_edit_needs_a_read_and_one_match(root):
    assert "before you edit" in (await use(root, "edit", file_path="a.py", old_string="one", new_string="1")).text
    assert [result.text[:25] for result in await edit(root, "a.py", ("e", "x"))] == ["old_string occurs 3 times"]
    everywhere = Mock.call("edit", file_path="a.py", old_string="e", new_string="3", replace_all=True)
    await make_calls(TOOLS, Mock.call("read", file_path="a.py"), everywhere, root=root)
    assert (root / "a.py").read_text() == "on3\ntwo\nthr33\nTWO\n"


async def test_edits_change_only_their_match_and_those_of_one_turn_all_land(root):
    (file := root / "run.sh").write_bytes(
        b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n" + b"".join(b"<%d>" % n for n in range(20))
    )
    file.chmod(0o751)
    await edit(root, "run.sh", ("one\ntwo", "1\n2"), *((f"<{n}>", "") for n in range(20)))
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n2\r\ncaf\xe9\r\n", 0o751)


async def test_an_agent_cannot_edit_its_own_file(root):
    (root / "agent.yaml").write_text("model: mock\nroot: .\ntools: [read, edit]\n")
    calls = [
        Mock.call("read", file_path="agent.yaml"),
        Mock.call("edit", file_path="agent.yaml", old_string=".", new_string="/"),
    ]
    result = await Agent.from_file(root / "agent.yaml", model=Mock([*calls, "Done."])).run("Go.")
    assert [call.outcome for call in finished(result)] == ["ok", "error"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, ["a.py"]),
        ({"pattern": "**/*.{py,ts}"}, ["a.py", "src/b.py", "src/c.ts"]),
        ({"pattern": "[!.]*", "path": "src"}, ["src/b.py", "src/c.ts", "src/kept.log"]),
        ({"pattern": "*"}, ["a.py", ".gitignore", ".env.example"]),
        ({"pattern": "../*"}, ["Nothing matches."]),
    ],
)
async def test_glob_lists_newest_first_without_what_git_ignores(arguments, expected, root):
    assert (await use(root, "glob", **arguments)).text.split("\n") == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["a.py", "src/b.py"]),
        ({"output_mode": "count", "case_insensitive": True, "glob": "a.*"}, ["a.py:2"]),
        ({"output_mode": "content", "context_before": 1, "path": "a.py"}, ["a.py-1-one", "a.py:2:two"]),
        ({"limit": 1}, ["a.py", "[Only the first 1 are shown.]"]),
        ({"pattern": "planted"}, ["Nothing matches."]),
    ],
)
async def test_grep_searches_line_by_line(arguments, expected, root):
    assert (await use(root, "grep", **{"pattern": "^two$"} | arguments)).text.split("\n") == expected


@pytest.mark.parametrize("written", ["RULES/new.txt", "Cafe\u0301.TXT", "RUNS.DB-WAL", ".ENV", ".\u00dfh/config"])
async def test_a_refused_name_is_refused_in_every_spelling_that_a_disk_may_take_for_it(written, tmp_path):
    settings = {"root": tmp_path, "protect": ["Rules", "caf\u00e9.txt"], "journal": tmp_path / "runs.db"}
    (result,) = await make_calls(["write"], Mock.call("write", file_path=written, content="x"), **settings)
    assert (result.outcome, "cannot be" in result.text, (tmp_path / written).exists()) == ("error", True, False)
