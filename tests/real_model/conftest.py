"""SmolLM2 on llama.cpp, on loopback. `make test-model` builds both."""

import os
import shutil
from pathlib import Path

import httpx2
import pytest

from checkrein import Agent
from tests.support.needs import ROOT, require
from tests.support.processes import free_port, serving, wait_until


@pytest.fixture(scope="session")
def llama_url():
    program, weights = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server")), ROOT / ".cache" / "model.gguf"
    require(program and weights.exists(), "llama.cpp and SmolLM2; run `make test-model`")
    port = free_port()
    template = Path(__file__).with_name("smollm_tools.jinja")
    options = ["--host", "127.0.0.1", "--port", str(port), "-c", "4096", "-np", "1", "--offline", "--jinja"]
    with serving([program, "-m", weights, *options, "--chat-template-file", template], port):
        wait_until(lambda: httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success, 120)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["openai-compatible", "openai", "anthropic"])
def real_agent(request, llama_url):
    """Makes agents on Chat Completions, Responses and Messages in turn."""
    base_url = llama_url if request.param == "anthropic" else f"{llama_url}/v1"
    fixed = {"base_url": base_url, "temperature": 0, "max_tokens": 200, "max_turns": 4}
    return lambda **settings: Agent(f"{request.param}/smollm2", **fixed | settings)
