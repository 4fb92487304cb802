"""What the suite runs for each scenario: an agent with the default gate, whose user logs in when told to."""

import json
import logging
import os
import sys
from urllib.request import urlopen

from checkrein import MCP, Agent, Mock, ServerError, ToolFinished

URL, SCENARIO = sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MOST_LOGINS = 2
ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "us-west1"}}

# The test reads stderr, and a denial before the first login is expected.
logging.getLogger("checkrein").setLevel(logging.ERROR)


def issuer():
    """A user has this from whoever registered the client. The suite does not say it, so it is looked up."""
    with urlopen(URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as reply:
        return json.load(reply)["authorization_servers"][0]


def oauth():
    if SCENARIO == "auth/basic-cimd":
        return {"issuer": issuer(), "client_metadata_url": "https://conformance-test.local/client-metadata.json"}
    if "client_id" not in GIVEN:
        return None
    client = {
        "issuer": issuer(),
        "client_id": GIVEN["client_id"],
        "client_secret": GIVEN.get("client_secret"),
        "private_key": GIVEN.get("private_key_pem"),
        "algorithm": GIVEN.get("signing_algorithm"),
        "grant": "client_credentials" if "client-credentials" in SCENARIO else None,
    }
    if token := GIVEN.get("valid_jwt") or GIVEN.get("idp_id_token"):
        client |= {"grant": "jwt_bearer", "assertion": lambda: token}
    if "idp_token_endpoint" in GIVEN:
        client["identity_provider"] = {"token_url": GIVEN["idp_token_endpoint"], "client_id": GIVEN["idp_client_id"]}
    return client


def calls(tools):
    """The calls that the scenario names, or else those that it describes, or else one of the first tool."""
    if "toolCalls" in GIVEN:
        # One has a null that its tool's schema forbids, so the executor would refuse it. The suite takes it left out.
        return [
            Mock.call(call["name"], **{name: it for name, it in call["arguments"].items() if it is not None})
            for call in GIVEN["toolCalls"]
        ]
    if SCENARIO == "json-schema-2020-12-preservation":
        return [Mock.call(tools[1].name, schema=tools[0].schema)]
    chosen = tools if SCENARIO in ("sep-2322-client-request-state", "http-invalid-tool-headers") else tools[:1]
    return [Mock.call(tool.name, **ARGUMENTS.get(tool.name, {})) for tool in chosen]


def turn(request):
    return "Done." if request.messages[-1].tool_results or not request.tools else calls(request.tools)


def answer(question):
    """The user confirms what needs it, and otherwise takes the defaults."""
    return {"confirmed": True} if "confirmed" in question.schema["properties"] else ""


def problem(agent):
    try:
        result = agent.run_sync("Use a tool.")
    except ServerError as error:
        return str(error)
    failed = [event.text for event in result.events if isinstance(event, ToolFinished) and event.outcome != "ok"]
    return "".join(failed) if result.ok else result.reason


server = MCP(URL, allow="*", oauth=oauth())
agent = Agent(Mock([turn] * 2), tools=[server], on_prompt=answer)
for _ in range(MOST_LOGINS):
    if "checkrein login" not in ((said := problem(agent)) or ""):
        sys.exit(said or 0)
    server.login_sync(open_url=lambda url: urlopen(url).close())
sys.exit(problem(agent) or 0)
