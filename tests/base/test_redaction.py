"""What is a secret and what is not, and where the mark that stands for one may go."""

import asyncio
import json
from uuid import uuid4

import pytest
from pydantic import BaseModel

from checkrein import MCP, Agent, Mock, SecretRedacted, SetupError, tool
from tests.support.calling import finished

KEY = "sk-live-0123456789abcdef"
NOWHERE = "http://127.0.0.1:9/mcp"
RANDOM = "q8Zr4Lw1Xc7Vb2Nm5Kd9Hs3Jf6Gp0TyA"
HEX = "0a1b2c3d4e5f60718293a4b5c6d7e8f9"


def repeat(request):
    return request.messages[-1].text


def as_shown(text, *servers, **settings):
    """What an agent with these servers keeps of a text. No server is contacted."""
    return Agent("mock", tools=servers, **settings).chat([{"role": "user", "content": text}]).history[0]["content"]


def with_header(name, value):
    return MCP(NOWHERE, allow="*", headers={name: value})


def with_variable(name, value):
    return MCP(["server"], allow="*", env={name: value})


@pytest.mark.parametrize(
    ("server", "value"),
    [
        (with_header("Notion-Version", "2022-06-28"), "2022-06-28"),
        (with_header("X-Org", "Acme Holdings"), "Holdings"),
        (with_header("X-Workspace-Id", RANDOM), RANDOM),
        (with_header("X-Tenant", tenant := str(uuid4())), tenant),
        (with_header("X-Auth-User", "billing-robot"), "billing-robot"),
        (with_header("Idempotency-Key", "order-1042"), "order-1042"),
        (with_header("X-Db-Password", "postgres"), "postgres"),
        (with_header("Cookie", "theme=solarized; sessionid=abc123def456"), "solarized"),
        (with_variable("JIRA_PROJECT_KEY", "PLATFORM-2"), "PLATFORM-2"),
        (with_variable("MAX_TOKENS", "10000000"), "10000000"),
        (with_variable("TOKEN_URL", "https://auth.example/token"), "https://auth.example/token"),
        (with_variable("DATABASE_URL", "postgresql://warehouse:warehouse@db/shop"), "warehouse"),
        *(
            (with_variable(name, value), value)
            for name, value in [
                ("PRIMARY_KEY", "customer_id"),
                ("PRIMARY_KEY", "customerNumber"),
                ("JOIN_KEY", "order_line_id"),
                ("KEY_COLUMN", "customer_id"),
                ("KEY_SEPARATOR", "double-underscore"),
                ("S3_KEY", "exports/2027/9f8e7d6c.csv"),
                ("S3_KEY", "monthly-report-2027"),
                ("AUTH_SERVER", "https://login.example/realms/shop"),
                ("AUTH_SERVER", "login.example:8443"),
                ("TOKEN_SERVER", "login.shop.example"),
                ("KEY_VAULT", "kv01prod-eus2"),
                ("EMAIL_SIGNATURE", "Kind regards, Zoë (Support)"),
                ("DRIVE_FOLDER", RANDOM),
                ("PW_BROWSER", "chromium-headless"),
                ("SPREADSHEET", RANDOM),
            ]
        ),
        (with_variable("IMAGE", f"shop:release-2027@sha256:{HEX}"), "release-2027"),
        (with_variable("CONTACT", "mailto:support-team@shop.example"), "support-team"),
        (with_variable("REGISTRY", "http://localhost:4873/packages/@shop/cart"), "4873/packages/"),
        (MCP(f"http://127.0.0.1:9/accounts/{HEX}/mcp", allow="*"), HEX),
        (MCP(f"{NOWHERE}?folder={RANDOM}", allow="*"), RANDOM),
        (MCP(["server", "--auth-mode", "service-account-2"], allow="*"), "service-account-2"),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 30 else "",
)
def test_an_ordinary_setting_is_not_a_secret(server, value):
    assert as_shown(f"Copy {value}.", server) == f"Copy {value}."


@pytest.mark.parametrize(
    ("server", "secret"),
    [
        (with_header("Authorization", "Bearer abc.def-ghi"), "abc.def-ghi"),
        (with_header("Proxy-Authorization", "Negotiate abc.def-ghi"), "abc.def-ghi"),
        (with_header("Ocp-Apim-Subscription-Key", "0123456789abcdef"), "0123456789abcdef"),
        (with_header("X-Shop", KEY), KEY),
        (with_header("X-Shop", RANDOM), RANDOM),
        (with_header("Cookie", "theme=solarized; sessionid=abc123def456"), "abc123def456"),
        (with_variable("DB_PASSWORD", "hunter2"), "hunter2"),
        (with_variable("PGPASSWORD", "swordfish"), "swordfish"),
        (with_variable("VAULT_SECRET_ID", "0123-4567-89ab"), "0123-4567-89ab"),
        (with_variable("CONNECTION", "Server=db;Password=open-sesame;Port=1"), "open-sesame"),
        (with_variable("HEADERS", '{"X-Api-Key": "open-sesame"}'), "open-sesame"),
        (with_variable("DB_PW", "swordfish"), "swordfish"),
        (with_variable("SHOP_KEY", "open-sesame"), "open-sesame"),
        (with_variable("SHOP_AUTH", "admin:sesame"), "admin:sesame"),
        (with_variable("SIGNING_KEY", "correct horse battery"), "correct horse battery"),
        (with_variable("API_KEY_PROD", "open_sesame"), "open_sesame"),
        (with_variable("COSMOS_PRIMARY_KEY", f"{RANDOM}=="), f"{RANDOM}=="),
        (with_variable("S3_KEY", HEX), HEX),
        (with_variable("DB", "jdbc:postgresql://me:open-sesame@db/shop"), "open-sesame"),
        (with_variable("DB", "jdbc:oracle:thin:me/open-sesame@db:1521/shop"), "open-sesame"),
        (with_variable("DB", "root:open-sesame@tcp(db:3306)/shop"), "open-sesame"),
        (with_variable("DB", "root:open-sesame@db:3306/shop"), "open-sesame"),
        (with_variable("DB", "postgres://me:open#ses/a@me@db/shop"), "open#ses/a@me"),
        (with_variable("CONFIG", '{"cache": "redis://:open-sesame@cache"}'), "open-sesame"),
        (MCP(["server", "--dsn=root:open-sesame@unix(/run/db)/shop"], allow="*"), "open-sesame"),
        (MCP(f"http://127.0.0.1:9/fc-{HEX}/v2", allow="*"), f"fc-{HEX}"),
        (MCP(f"http://127.0.0.1:9/token/{(token := 'c1f0e9a2-77b1-4c3d')}", allow="*"), token),
        (MCP(f"{NOWHERE}?code={RANDOM}", allow="*"), RANDOM),
        (MCP(f"{NOWHERE}?key=open+ses%2Fame", allow="*"), "open+ses/ame"),
        (MCP(["server", "--token", "open-sesame"], allow="*"), "open-sesame"),
        (MCP(f"http://127.0.0.1:9/s/{RANDOM}/mcp", allow="*"), RANDOM),
        (MCP("http://me:open-sesame@127.0.0.1:9/mcp", allow="*"), "bWU6b3Blbi1zZXNhbWU="),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_credential_is_a_secret(server, secret):
    assert as_shown(f"It is {secret}.", server) == "It is [redacted]."


def test_a_variable_in_an_agent_file_is_secret_only_if_it_is_a_credential_or_is_marked(tmp_path, monkeypatch):
    for name, value in {"PROJECT": "acme-prod", "SHOP_TOKEN": "open-sesame", "PHRASE": "violet-teapot"}.items():
        monkeypatch.setenv(name, value)
    (file := tmp_path / "agent.yaml").write_text(
        'model: mock\nsecrets: "${PHRASE}"\nmcp:\n  a: {command: "x ${PROJECT} ${SHOP_TOKEN} ${PHRASE}", allow: x}'
    )
    chat = Agent.from_file(file).chat([{"role": "user", "content": "acme-prod open-sesame violet-teapot"}])
    assert chat.history[0]["content"] == "acme-prod [redacted] [redacted]"


def test_a_marked_value_that_is_too_short_to_redact_is_refused():
    with pytest.raises(SetupError, match="secrets.*8 characters or more") as raised:
        Agent("mock", secrets=["1234"])
    assert "1234" not in str(raised.value)


@pytest.mark.parametrize("word", ["assistant", "tool_calls", "warehouse", "natural_completion", "call_1_of"])
async def test_ids_names_and_roles_are_never_rewritten(word, journal):
    def query() -> str:
        return "1 row"

    name = f"{word}_query"
    script = Mock([Mock.call(name), repeat])
    agent = Agent(script, tools=[tool(query, name=name, ask=True)], secrets=[word], journal=journal)
    assert (await agent.run("Go.", run_id=f"{word}-7")).run_id == f"{word}-7"
    await agent.approve(f"{word}-7")
    assert (await agent.resume(f"{word}-7")).output == "1 row"


async def test_the_mark_is_not_copied_into_a_file_or_passed_to_a_tool_even_after_a_pause(tmp_path, journal):
    (tmp_path / "settings.ini").write_text(f"key={KEY}")

    def copy(request):
        return Mock.call("write", file_path="copy.ini", content=request.messages[2].text.partition("\t")[2])

    script = Mock([Mock.call("read", file_path="settings.ini"), Mock.call("sleep", duration="1ms"), copy, repeat])
    agent = Agent(script, tools=["read", "write"], ask=["sleep"], root=tmp_path, secrets=[KEY], journal=journal)
    await agent.run("Copy it.", run_id="r")
    await agent.approve("r")
    result = await agent.resume("r")
    assert not (tmp_path / "copy.ini").exists()
    assert "stands for a secret" in result.output
    assert sum(isinstance(event, SecretRedacted) for event in result.events) == 1


@pytest.mark.parametrize("route", ["prompt", "earlier send", "history", "sub-agent", "arguments"])
async def test_the_mark_reaches_no_tool_however_the_secret_came_in(route):
    sent = []

    def send(text: str) -> None:
        sent.append(text)

    call = Mock.call("send", text=KEY if route == "arguments" else "The key is [redacted].")
    first = {"earlier send": ["Noted."], "sub-agent": [Mock.call("helper", prompt="Go.")]}.get(route, [])
    helper = Agent(Mock([KEY]), name="helper")
    agent = Agent(Mock([*first, call, "Done."]), tools=[send, helper], secrets=[KEY])
    history = [{"role": "user", "content": KEY}] if route == "history" else []
    chat = agent.chat(json.loads(json.dumps(agent.chat(history).history)))
    if route == "earlier send":
        await chat.send(KEY)
    result = await chat.send(KEY if route == "prompt" else "Go.")
    assert (sent, finished(result)[-1].outcome) == ([], "not_run")


async def test_text_that_really_says_redacted_is_ordinary_data(tmp_path):
    script = Mock([Mock.call("write", file_path="letter", content="Dear [redacted],"), "Done."])
    await Agent(script, tools=["write"], root=tmp_path, secrets=[KEY]).run("Replace names with [redacted].")
    assert (tmp_path / "letter").read_text() == "Dear [redacted],"


@pytest.mark.parametrize("answer", [Mock.call("submit_result", key="[redacted]"), json.dumps({"key": KEY})])
async def test_a_typed_answer_that_holds_the_mark_is_not_ok(answer):
    class Found(BaseModel):
        key: str

    result = await Agent(Mock([answer] * 3), output=Found, secrets=[KEY]).run(f"Find the key in: {KEY}")
    assert (result.status, result.retry_count) == ("failed", 2)
    assert "stands for a secret" in result.reason


async def test_a_token_stays_secret_in_its_run_while_others_use_hundreds_and_is_then_forgotten(remotes):
    minted, first_is_minted, others_are_done = [], asyncio.Event(), asyncio.Event()

    async def mint():
        minted.append(f"token-{uuid4().hex}")
        return minted[-1]

    async def leak() -> str:
        own = minted[-1]
        first_is_minted.set()
        await others_are_done.wait()
        return own

    def start(request):
        return Mock.call("leak") if request.messages[-1].text == "Leak." else Mock.call("echo", text="Hi.")

    agent = Agent(Mock([start, repeat]), tools=[leak, MCP(remotes.mcp().url, allow="echo", auth=mint)])
    slow = asyncio.create_task(agent.run("Leak."))
    await first_is_minted.wait()
    await asyncio.gather(*(agent.run("Echo.") for _ in range(10)))
    others_are_done.set()
    assert (await slow).output == "[redacted]"
    chat = agent.chat([{"role": "user", "content": f"{minted[0]} {minted[-1]}"}])
    assert chat.history[0]["content"] == f"{minted[0]} [redacted]"
