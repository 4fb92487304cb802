import os
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from checkrein.temporal import TemporalAgent
from tests.support.cluster import temporal_server
from tests.support.needs import ROOT
from tests.support.processes import BIN, wait_until
from tests.temporal import served


class Site:
    """A journal, a task queue, the workers on it, and a folder for what their tools do."""

    def __init__(self, address, journal, folder):
        self.address, self.journal, self.folder, self.queue = address, journal, folder, uuid.uuid4().hex[:8]
        self.agents = {agent.settings.name: agent for agent in served.agents(journal)}
        self.stack = ExitStack()

    def remote(self, name):
        return TemporalAgent(self.agents[name], self.address, task_queue=self.queue)

    def worker(self, *options, names=("shop", "careful", "slow", "broken"), wait=True, **variables):
        log = self.folder / f"{uuid.uuid4().hex[:8]}.log"
        command = [BIN / "checkrein", "worker", *(f"tests.temporal.served:{name}" for name in names)]
        command += ["--temporal", self.address, "--journal", self.journal, "--task-queue", self.queue, *options]
        variables |= {"WORLD": str(self.folder), "PYTHONPATH": str(ROOT / "tests/support/guard")}
        with log.open("w") as file:
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, stderr=file)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        process.log = log.read_text
        wait_until(lambda: not wait or "Serving" in process.log() or process.poll() is not None)
        return process

    def effects(self, tag=""):
        file = self.folder / "effects"
        return [line for line in file.read_text().splitlines() if tag in line] if file.exists() else []

    def let_go(self, tag):
        (self.folder / tag).touch()


@pytest.fixture(scope="session")
def temporal():
    with temporal_server() as address:
        yield address


@pytest.fixture
def empty_site(temporal, postgres, tmp_path):
    with (site := Site(temporal, postgres.new_database(), tmp_path)).stack:
        yield site


@pytest.fixture(scope="session")
def site(temporal, postgres, tmp_path_factory):
    """With one worker, shared by the tests that do it no harm."""
    with (site := Site(temporal, postgres.new_database(), tmp_path_factory.mktemp("site"))).stack:
        site.worker()
        yield site


@pytest.fixture
def tag():
    return f"tag{uuid.uuid4().hex[:8]}"
