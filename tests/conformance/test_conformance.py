"""Every client scenario of the MCP project's conformance suite, with `client.py` as the client."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT, require
from tests.support.processes import SERVERS

pytestmark = pytest.mark.conformance

HERE = Path(__file__).parent
SUITE = HERE / "node_modules" / "@modelcontextprotocol" / "conformance" / "dist" / "index.js"

# Each scenario, with the error that the client must end on. A crash would pass some of those that expect a refusal.
PASSED = {
    **dict.fromkeys(["initialize", "tools_call", "sse-retry", "auth/basic-cimd", "auth/pre-registration"], ""),
    **{f"auth/metadata-{which}": "" for which in ("default", "var1", "var2", "var3")},
    **{f"auth/scope-from-{where}": "" for where in ("www-authenticate", "scopes-supported")},
    **{f"auth/scope-{which}": "" for which in ("omitted-when-undefined", "step-up")},
    **{f"auth/token-endpoint-auth-{method}": "" for method in ("basic", "post", "none")},
    **{f"auth/offline-access-{which}": "" for which in ("scope", "not-supported")},
    **{f"auth/client-credentials-{method}": "" for method in ("jwt", "basic")},
    "auth/2025-03-26-oauth-endpoint-fallback": "",
    "auth/scope-retry-limit": "it needs a login with more scopes",
    "auth/resource-mismatch": "is for a different resource",
}
FAILED = {
    # Refused: its metadata names another issuer than the one that it was fetched from, which RFC 8414 forbids.
    "auth/2025-03-26-oauth-metadata-backcompat": "has a different issuer",
    # Not built: exchanging a company's single sign-on token for one of the server's.
    "auth/cross-app-access-complete-flow": "unsupported_grant_type",
    # Not built: a server's questions to the user. The client does not declare that it takes them.
    "elicitation-sep1034-client-defaults": "",
}


def conformance(*arguments):
    node = shutil.which("node")
    require(node and SUITE.exists(), "Node 26 and the suite; run `make test-conformance`")
    command = [node, "-r", SERVERS / "loopback.cjs", SUITE, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_published_score_counts_every_scenario():
    assert set(re.findall(r"^  - (\S+)", conformance("list", "--client").stdout, re.M)) == {*PASSED, *FAILED}
    assert f"{len(PASSED)} of the {len(PASSED | FAILED)} client scenarios" in (ROOT / "docs" / "servers.md").read_text()


@pytest.mark.parametrize(("scenario", "error"), (PASSED | FAILED).items(), ids=list(PASSED | FAILED))
def test_a_scenario_ends_as_published(scenario, error, tmp_path):
    client = f"{sys.executable} tests/conformance/client.py"
    done = conformance("client", "--command", client, "--scenario", scenario, "--timeout", "90000", "-o", tmp_path)
    (checks,) = tmp_path.rglob("checks.json")
    said = checks.with_name("stderr.txt").read_text()
    assert error in said if error else not said
    faults = [
        check["id"]
        for check in json.loads(checks.read_text())
        # A busy machine reconnects a little late, which the suite warns of.
        if check["status"] == "FAILURE" or (check["status"] == "WARNING" and check["id"] != "client-sse-retry-timing")
    ]
    assert bool(faults) == (scenario in FAILED), done.stderr
