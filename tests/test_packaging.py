"""The wheel, used away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile

from tests.support.needs import ROOT


def test_the_demo_runs_from_a_wheel_built_from_the_sdist(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path], cwd=ROOT, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    (source,) = (tmp_path / "sdist").iterdir()
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=source, check=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        assert {"checkrein/py.typed", "checkrein/config/agent.schema.json", "checkrein/cli/demo/shop.py"} <= set(
            wheel.namelist()
        )
    # The working folder comes first on the path, here and for the demo's server.
    environment = os.environ | {"PYTHONVERBOSE": "1"}
    command = [sys.executable, "-m", "checkrein", "demo"]
    done = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True, check=True)
    assert "kettle" in done.stdout
    assert str(site / "checkrein" / "agent.py") in done.stderr
