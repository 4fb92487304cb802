import pytest

from tests.servers.remotes import Remotes


@pytest.fixture(scope="session")
def remotes_process():
    with Remotes() as process:
        yield process


@pytest.fixture
def remotes(remotes_process):
    with remotes_process.scope() as scoped:
        yield scoped
