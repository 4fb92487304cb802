"""What the suite runs for each scenario: an agent with the default gate, whose user logs in when told to."""

import json
import os
import sys
from urllib.request import urlopen

from checkrein import MCP, Agent, Mock, ServerError, ToolFinished

URL, SCENARIO = sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MOST_LOGINS = 2


def issuer():
    """A user has this from whoever registered the client. The suite does not say it, so it is looked up."""
    with urlopen(URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as reply:
        return json.load(reply)["authorization_servers"][0]


def oauth():
    if SCENARIO == "auth/basic-cimd":
        return {"issuer": issuer(), "client_metadata_url": "https://conformance-test.local/client-metadata.json"}
    if "client_id" not in GIVEN:
        return None
    return {
        "issuer": issuer(),
        "client_id": GIVEN["client_id"],
        "client_secret": GIVEN.get("client_secret"),
        "private_key": GIVEN.get("private_key_pem"),
        "algorithm": GIVEN.get("signing_algorithm"),
        "grant": "client_credentials" if "client-credentials" in SCENARIO else None,
    }


def first_tool(request):
    if request.messages[-1].tool_results or not request.tools:
        return "Done."
    name = request.tools[0].name
    return Mock.call(name, **{"a": 2, "b": 3} if name == "add_numbers" else {})


def problem(agent):
    try:
        result = agent.run_sync("Use a tool.")
    except ServerError as error:
        return str(error)
    failed = [event.text for event in result.events if isinstance(event, ToolFinished) and event.outcome != "ok"]
    return "".join(failed) if result.ok else result.reason


server = MCP(URL, allow="*", oauth=oauth())
agent = Agent(Mock([first_tool] * 2), tools=[server])
for _ in range(MOST_LOGINS):
    if "checkrein login" not in ((said := problem(agent)) or ""):
        sys.exit(said or 0)
    server.login_sync(open_url=lambda url: urlopen(url).close())
sys.exit(problem(agent) or 0)
