"""The service against the real MCP server, with a model that does as it is told."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from accounts import Accounts
from service import create_app
from support import build_agent

from checkrein import Model, Usage

pytestmark = pytest.mark.asyncio
STAFF = {"Authorization": "Bearer staff-token"}


class Obedient(Model):
    """Takes "add ITEM" and "refund ORDER". Its answer is all that it was told, so that a leak would show."""

    async def respond(self, request, reply):
        verb, _, what = next(it.text for it in reversed(request.messages) if it.role == "user").partition(" ")
        tools, last = {tool.name for tool in request.tools}, request.messages[-1]
        is_done = last.role == "tool" and not last.tool_results[0].name.startswith("transfer")
        if verb == "add" and not is_done:
            reply.add_call("add_to_cart", {"item": what})
        elif verb == "refund" and not is_done and "refund" in tools:
            reply.add_call("refund", {"order": int(what)})
        elif verb == "refund" and not is_done and "transfer_to_billing" in tools:
            reply.add_call("transfer_to_billing", {})
        else:
            reply.add_text(" ".join([request.system, *(it.text for it in request.messages if it.role != "assistant")]))
        reply.report(Usage(1000, 100))


@pytest.fixture(scope="module")
def shop_url():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        command = [sys.executable, "-m", "uvicorn", "shop:app", "--fd", str(listener.fileno()), "--log-level", "error"]
        with subprocess.Popen(command, cwd=Path(__file__).parent, pass_fds=[listener.fileno()]) as shop:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            shop.kill()


@pytest.fixture
def deploy(shop_url, tmp_path):
    """Starts the service. Each start has the same journal and accounts."""

    @asynccontextmanager
    async def deploy():
        agent = build_agent(shop_url, str(tmp_path / "support.db"), Obedient(), price={"input": 1, "output": 10})
        app = create_app(agent, deploy.accounts, "staff-token")
        transport = httpx2.ASGITransport(app)
        async with (
            app.router.lifespan_context(app),
            httpx2.AsyncClient(transport=transport, base_url="http://x") as http,
        ):
            yield http

    deploy.accounts = Accounts()
    return deploy


async def say(http, customer, text):
    return (await http.post("/chat", json={"text": text}, headers={"Authorization": f"Bearer login-{customer}"})).json()


async def test_two_hundred_customers_at_once_see_nothing_of_each_other(deploy, tmp_path):
    async def shopping(http, n):
        await say(http, n, f"add kettle-{n}")
        return (await say(http, n, f"add teapot-{n}"))["text"]

    async with deploy() as http:
        answers = await asyncio.gather(*(shopping(http, n) for n in range(200)))
    for n, answer in enumerate(answers):
        assert answer.endswith(f"The cart of customer {n} holds: kettle-{n}, teapot-{n}.")
        assert set(re.findall(r"(?:customer |kettle-|teapot-)(\d+)", answer)) == {str(n)}
    saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(deploy.accounts.get(n).shop_token.encode() in saved for n in range(200))


async def test_a_refund_waits_for_the_staff_and_outlives_a_restart(deploy):
    async with deploy() as http:
        assert await say(http, 7, "refund 1042") == {"status": "paused", "agent": "billing", "text": None}
        assert "still being dealt with" in (await say(http, 7, "refund 1042"))["detail"]
        assert (await http.get("/staff/waiting", headers={"Authorization": "Bearer login-7"})).status_code == 403
    async with deploy() as http:
        (wait,) = (await http.get("/staff/waiting", headers=STAFF)).json()
        answer = (await http.post(f"/staff/runs/{wait['run_id']}/approve", headers=STAFF)).json()
        assert (await http.post(f"/staff/runs/{wait['run_id']}/approve", headers=STAFF)).status_code == 404
    assert answer["text"].endswith("Order 1042 is refunded.")
    assert list(deploy.accounts.get(7).refunds.values()) == [1042]


async def test_the_free_plan_has_no_refunds_and_a_card_number_reaches_no_model(deploy):
    async with deploy() as http:
        assert (await say(http, 8, "refund 1042"))["agent"] == "support"
        assert (await say(http, 8, "pay 4111 1111 1111 1111"))["text"] is None
        assert "4111" not in (await say(http, 8, "hello"))["text"]
        deploy.accounts.get(8).plan = "pro"
        assert (await say(http, 8, "refund 1042"))["status"] == "paused"


async def test_a_customers_spend_is_summed_and_erasure_leaves_nothing(deploy, tmp_path):
    async with deploy() as http:
        await asyncio.gather(say(http, 7, "add gramophone"), say(http, 9, "add kettle"))
        assert (await http.get("/staff/customers/7/spend", headers=STAFF)).json() == {"usd": pytest.approx(0.004)}
        assert (await http.delete("/staff/customers/7", headers=STAFF)).json() == {"runs": 1}
        saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert "gramophone" not in (await say(http, 7, "add teapot"))["text"]
    assert (b"gramophone" in saved, b"kettle" in saved) == (False, True)
