"""The distribution, installed away from the checkout, where the link to the shared folder must have become files."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
ROOT = PROJECT.parents[1]
UV = [sys.executable, "-m", "uv", "-q"]
OFFLINE = ["--no-index", "--no-cache", "--no-build-isolation", "-p", sys.executable]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel_from_sdist(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=PROJECT)
    (sdist,) = folder.glob("*.tar.gz")
    run(*UV, "build", "--wheel", *OFFLINE, "-o", folder, sdist, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A new repository, so that what is tested is the working tree."""
    for part in ("integrations/beeai", "src/checkrein/preflight"):
        shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add all"]):
        run("git", *identity, *command, cwd=folder)
    return f"checkrein-beeai @ git+{folder.as_uri()}#subdirectory=integrations/beeai"


@pytest.mark.parametrize("source", [wheel_from_sdist, git_url])
def test_an_install_holds_the_shared_folder_as_files(source, tmp_path):
    (folder := tmp_path / "source").mkdir()
    run(*UV, "pip", "install", "--no-deps", *OFFLINE, "--target", "site", source(folder), cwd=tmp_path)
    shutil.rmtree(folder)
    code = "import checkrein_beeai.preflight.signatures as shared; print(shared.__file__)"
    package = tmp_path / "site" / "checkrein_beeai"
    assert run(sys.executable, "-c", code, cwd=package.parent).strip() == str(package / "preflight" / "signatures.py")
    assert (package / "py.typed").exists()
