"""A journal's URL, whose password is shown nowhere."""

import subprocess
import sys

import pytest

from checkrein import Agent, JournalError, SetupError
from tests.support.processes import free_port


@pytest.mark.parametrize(
    "given",
    [
        *(f"postgresql://me:planted{odd}word@127.0.0.1/db" for odd in "@/% "),
        "mysql://me:planted@127.0.0.1/db",
        "postgresql:/me:planted@127.0.0.1/db",
        "host=127.0.0.1 password=planted",
        ":memory:",
        "",
    ],
)
def test_what_is_neither_a_path_nor_a_sound_url_is_refused_unquoted(given):
    with pytest.raises(SetupError, match="postgresql://") as refusal:
        Agent("mock", journal=given)
    assert "planted" not in str(refusal.value)


@pytest.mark.parametrize("url", ["postgresql://me:planted-word@{}/db", "POSTGRES://me@{}/db?password=planted%2Dword"])
async def test_a_server_that_is_not_there_is_named_without_the_password(url):
    agent = Agent("mock", journal=url.format(place := f"127.0.0.1:{free_port()}"))
    with pytest.raises(JournalError, match=f"journal postgresql://me@{place}/db: .*refused") as failure:
        await agent.run("Go.")
    assert "planted" not in f"{failure.value!r} {agent.settings!r} {failure.value.__context__}"


def test_an_agent_file_takes_its_journal_from_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := "postgresql://me@127.0.0.1/db")
    (tmp_path / "agent.yaml").write_text("model: mock\njournal: ${DATABASE_URL}")
    assert Agent.from_file(tmp_path / "agent.yaml").settings.journal == url


@pytest.mark.parametrize(
    "command", ["runs --journal postgresql://127.0.0.1/db", "worker a.yaml", "run a.yaml --temporal 127.0.0.1:1"]
)
def test_without_the_extra_a_command_says_what_to_install(command):
    code = "import sys; sys.modules.update(psycopg=None, temporalio=None); from checkrein.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *command.split()], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.endswith('pip install "checkrein[cluster]"\n')) == (2, True)
