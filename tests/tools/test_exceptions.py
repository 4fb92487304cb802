"""What the model, the log and the next call make of a function tool's exception."""

import asyncio
import decimal
import sqlite3
import urllib.request

import aiohttp
import botocore.exceptions
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
from google.api_core import exceptions as google

from checkrein import Agent, Mock, ToolError, tool
from checkrein.tools.function import function_tool
from tests.support.calling import make_calls
from tests.support.server import failure


async def result_of(error):
    def pay():
        raise error

    return (await make_calls([pay], Mock.call("pay")))[0]


def caused(error, cause):
    error.__cause__ = cause
    return error


async def test_an_exception_is_logged_whole_and_the_model_gets_only_its_type(caplog):
    result = await result_of(sqlite3.IntegrityError("12 Elm Street is taken"))
    assert (result.outcome, result.text) == ("error", "The tool raised IntegrityError.")
    (record,) = [record for record in caplog.records if record.name == "checkrein"]
    assert (record.levelname, record.getMessage()) == ("ERROR", "The tool pay raised IntegrityError.")
    assert "in pay\n" in caplog.text
    assert "12 Elm Street" in caplog.text


async def test_a_tool_error_passes_on_its_own_text_and_not_its_causes(caplog):
    result = await result_of(caused(ToolError("No such order."), KeyError("12 Elm Street")))
    assert (result.outcome, result.text, caplog.text) == ("error", "No such order.", "")


async def with_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.post(url, json={})


def with_urllib(url):
    try:
        urllib.request.urlopen(url, b"{}")
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_an_sdk(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        client.embeddings.create(model="m", input="x")


def with_retries(url):
    with requests.Session() as session:
        retry = requests.adapters.Retry(0, status_forcelist=[502, 504], allowed_methods=None)
        session.mount(url, requests.adapters.HTTPAdapter(max_retries=retry))
        session.post(url, json={}).raise_for_status()


CLIENTS = {
    "httpx": lambda url: httpx.post(url, json={}).raise_for_status(),
    "httpx2": lambda url: httpx2.post(url, json={}).raise_for_status(),
    "requests": lambda url: requests.post(url, json={}).raise_for_status(),
    "requests with retries": with_retries,
    "aiohttp": lambda url: asyncio.run(with_aiohttp(url)),
    "urllib": with_urllib,
    "an SDK": with_an_sdk,
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("status", "sent"), [(504, 1), (502, 1), (500, 1), (408, 1), (503, 2), (429, 2), (404, 2)])
async def test_a_request_that_may_have_taken_effect_is_not_repeated_unasked(client, status, sent, server):
    server.play(failure(status))
    pay = tool(lambda: CLIENTS[client](server.url), name="pay")
    first, _ = await make_calls([pay], Mock.call("pay"), Mock.call("pay"))
    assert (first.outcome, len(server.received)) == ("unknown" if sent == 1 else "error", sent)


class RpcError(Exception):
    """Shaped as gRPC's, whose `code()` gives a member of an enum."""

    def code(self):
        return type("StatusCode", (), {"name": self.args[0]})


def from_boto(status):
    return botocore.exceptions.ClientError({"ResponseMetadata": {"HTTPStatusCode": status}}, "Send")


NEVER_CONNECTED = caused(httpx.ConnectTimeout(""), TimeoutError())


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (RpcError("DEADLINE_EXCEEDED"), "unknown"),
        (RpcError("UNAVAILABLE", "Socket closed"), "unknown"),
        (RpcError("UNAVAILABLE", "failed to connect to all addresses"), "error"),
        (RpcError("NOT_FOUND"), "error"),
        (google.DeadlineExceeded(""), "unknown"),
        (google.BadGateway(""), "unknown"),
        (from_boto(500), "unknown"),
        (from_boto(403), "error"),
        (psycopg.OperationalError("consuming input failed: server closed the connection unexpectedly"), "unknown"),
        (psycopg.OperationalError("connection failed: server closed the connection unexpectedly"), "error"),
        (psycopg.errors.AdminShutdown(), "unknown"),
        (psycopg.errors.UniqueViolation(), "error"),
        (sqlite3.OperationalError("database is locked"), "error"),
        (NEVER_CONNECTED, "error"),
        (httpx.PoolTimeout(""), "error"),
        (caused(httpx.ConnectError(""), httpx.ReadTimeout("")), "unknown"),
        (caused(RuntimeError(), from_boto(504)), "unknown"),
        (caused(ToolError("The bank is slow."), TimeoutError()), "unknown"),
        (ExceptionGroup("", [NEVER_CONNECTED, ExceptionGroup("", [ConnectionResetError()])]), "unknown"),
        (caused(ToolError("No."), ExceptionGroup("", [from_boto(502)])), "unknown"),
        (ExceptionGroup("", [NEVER_CONNECTED, KeyError()]), "error"),
    ],
)
async def test_an_unknown_outcome_is_recognised_in_any_library_and_however_it_is_wrapped(error, outcome):
    assert (await result_of(error)).outcome == outcome


def test_arguments_that_reach_the_function_as_equal_compare_as_equal():
    def pay(amount: decimal.Decimal, /, note: str = ""): ...

    validated = function_tool(pay).validated
    assert validated({"amount": 50}) == validated({"amount": "50.00", "note": ""}) != validated({"amount": 51})


async def test_a_timeout_of_none_is_no_limit():
    tools = [tool(lambda: 1, name="a", timeout=None), tool("read", timeout=None), tool(lambda: 1, name="b")]
    assert [one.timeout for one in await Agent("mock", tools=tools).offered_tools()] == [None, None, 300]
