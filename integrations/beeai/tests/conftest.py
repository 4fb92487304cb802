import os
from pathlib import Path

import pytest
from guard import sitecustomize
from remotes import Remotes

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or LiteLLM fetches its price list
os.environ["PYTHONPATH"] = str(Path(sitecustomize.__file__).parent)
for variable in [name for name in os.environ if name.upper().endswith("_PROXY")]:
    del os.environ[variable]


@pytest.fixture(scope="session")
def remotes_process():
    with Remotes(Path(__file__).parents[1] / ".venv-servers" / "bin" / "python") as process:
        yield process


@pytest.fixture
def remotes(remotes_process):
    with remotes_process.scope() as scoped:
        yield scoped


@pytest.fixture
def guild(remotes):
    return remotes.guild()
