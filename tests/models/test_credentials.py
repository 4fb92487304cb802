"""Which provider is chosen, where its requests go, and which credentials go with them."""

import dataclasses
import json
import re
import sys
import traceback

import anthropic
import openai
import pytest

from checkrein import MCP, Agent, Judge, Mock, ProviderError, SetupError, TextDelta
from checkrein.models import providers as table
from checkrein.models.endpoints import is_vendors
from checkrein.models.providers import split_model
from tests.support.calling import make_calls
from tests.support.server import failure
from tests.support.wire import PROVIDERS, agent_on, chunk, says, sse

KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "groq": "GROQ_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "xai": "XAI_API_KEY",
}


@pytest.fixture
def every_credential(monkeypatch):
    for provider, variable in KEYS.items():
        monkeypatch.setenv(variable, f"planted-{provider}-key")
    for variable in (
        "OLLAMA_API_KEY",
        "OPENAI_ORG_ID",
        "OPENAI_PROJECT_ID",
        "OPENAI_ADMIN_KEY",
        "ANTHROPIC_AUTH_TOKEN",
    ):
        monkeypatch.setenv(variable, f"planted-{variable}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer planted-custom\nX-Team: planted-team")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-api-key: planted-custom\nX-Team: planted-team")


def test_the_first_provider_with_a_key_is_chosen(monkeypatch):
    for provider, variable in reversed(KEYS.items()):
        monkeypatch.setenv(variable, "a-key")
        assert Agent().model.startswith(f"{provider}/")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "  ")
    assert Agent().model.startswith("openai/")


def test_with_no_key_the_error_lists_the_choices():
    with pytest.raises(SetupError) as raised:
        Agent()
    assert all(word in str(raised.value) for word in [*KEYS.values(), "GOOGLE_API_KEY", "ollama", "mock"])


@pytest.mark.parametrize(
    ("named", "chosen"),
    [("Claude/x", "anthropic/x"), ("google/x", "gemini/x"), ("GROK/x", "xai/x"), ("groq/openai/A", "groq/openai/A")],
)
def test_a_model_is_split_at_its_first_slash(named, chosen):
    assert Agent(named).model == chosen


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "opnai/x"}, "Did you mean 'openai'"),
        ({"model": "gpt-4o"}, "provider/model"),
        ({"model": "ollama"}, "no default model"),
        ({"model": "openai-compatible/m"}, "needs a base_url"),
        ({"model": "groq"}, "Set GROQ_API_KEY"),
        ({"model": "groq", "api_key": "two\nlines"}, "line break"),
        ({"model": "groq", "base_url": "localhost:8000"}, "http://"),
        ({"model": "groq", "api_key": "a-key", "base_url": "http://me:secret@127.0.0.1:9"}, "user and password"),
        ({"api_key": "whose-is-this"}, "need a model"),
    ],
)
async def test_a_model_that_cannot_be_reached_is_a_setup_error(settings, words):
    with pytest.raises(SetupError, match=words):
        await Agent(**settings).run("Go.")


@pytest.mark.parametrize(("url", "words"), [("127.0.0.1:9", "must start with http"), ("http://127.0.0.1:x", "port")])
async def test_a_bad_url_in_the_environment_is_a_setup_error(url, words, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(SetupError, match=words):
        await Agent("openai", api_key="a-key").run("Go.")


@pytest.mark.usefixtures("every_credential")
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("given", [None, "given-key"])
async def test_another_server_gets_the_given_key_and_nothing_from_the_environment(provider, given, server):
    server.play(says(provider, "Hi."))
    await agent_on(server, provider, api_key=given).run("Go.")
    (request,) = server.received
    name, value = {"anthropic": ("x-api-key", given), "gemini": ("x-goog-api-key", given)}.get(
        provider, ("authorization", given and f"Bearer {given}")
    )
    assert request.headers.pop(name, None) == value
    assert "planted" not in json.dumps([request.headers, request.path, request.body])
    assert "given-key" not in request.path


@pytest.fixture
def vendor_at(monkeypatch):
    """Moves a vendor's own address to a server of the test's."""

    def move(provider, url):
        monkeypatch.setitem(table._BY_NAME, provider, dataclasses.replace(table._BY_NAME[provider], base_url=url))

    return move


@pytest.mark.usefixtures("every_credential")
@pytest.mark.parametrize("provider", KEYS)
@pytest.mark.parametrize("path", [None, "/v2"])
async def test_the_vendors_own_host_gets_its_key_and_no_other_vendors(provider, path, server, vendor_at):
    vendor_at(provider, server.url)
    server.play(says(provider, "Hi."))
    await Agent(provider, base_url=path and server.url + path).run("Go.")
    headers = json.dumps(server.received[0].headers)
    # OPENAI_CUSTOM_HEADERS replaces the key, as in the SDK.
    assert re.findall(r"planted-(\w+)-key", headers) == ([] if provider == "openai" else [provider])
    assert ("planted-custom" in headers) == (provider in ("openai", "anthropic"))


@pytest.mark.parametrize(
    ("provider", "url", "own"),
    [
        ("openai", "https://API.openai.com:443/v1/", True),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("ollama", "https://ollama.com", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com:8443/v1", False),
        ("openai", "https://api.openai.com.example/v1", False),
        ("openai", "https://notapi.openai.com/v1", False),
        ("openai", "https://api.openai.com@example.com/v1", False),
        ("openai", "https://api.groq.com/openai/v1", False),
    ],
)
def test_a_url_is_the_vendors_by_its_scheme_host_and_port(provider, url, own):
    assert is_vendors(split_model(f"{provider}/m")[0], url) == own


@pytest.mark.parametrize(("path", "signed"), [("/team/", True), ("/other", False)])
async def test_a_base_url_that_the_vendors_variable_names_too_gets_the_key(path, signed, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "planted-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/team")
    server.play(says("openai", "Hi."))
    await Agent("openai", base_url=server.url + path).run("Go.")
    assert ("authorization" in server.received[0].headers) == signed


@pytest.mark.usefixtures("every_credential")
@pytest.mark.parametrize("judge", [None, "gpt-5.6", "openai/gpt-5.6"])
async def test_a_judge_on_another_server_is_sent_no_key_from_the_environment(judge, server):
    server.play(says("openai", "Hi."), says("openai", "PASS"))
    assert (await Agent("openai", base_url=server.url, guardrails=[Judge("Good?", model=judge)]).run("Go.")).ok
    assert ["planted" in json.dumps(request.headers) for request in server.received] == [False, False]


@pytest.mark.usefixtures("every_credential")
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_server_that_wanted_a_key_makes_the_error_say_to_pass_one(provider, server):
    server.play(failure(401, "Who are you?"))
    with pytest.raises(ProviderError, match=f"HTTP 401.*Pass api_key.*{KEYS.get(provider, '')}"):
        await agent_on(server, provider, api_key=None).run("Go.")
    with pytest.raises(ProviderError) as raised:
        await agent_on(server, provider).run("Go.")
    assert "Pass api_key" not in str(raised.value)


@pytest.mark.usefixtures("every_credential")
async def test_openais_own_endpoint_gets_the_organisation_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.play(says("openai", "Hi."))
    await Agent("openai").run("Go.")
    assert server.received[0].headers["openai-organization"] == "planted-OPENAI_ORG_ID"


@pytest.mark.parametrize(("variable", "value"), [("OPENAI_ORG_ID", "a\nb"), ("OPENAI_CUSTOM_HEADERS", "My Team: a")])
async def test_a_variable_that_cannot_be_a_header_is_named(variable, value, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=variable):
        await Agent("openai", api_key="a-key").run("Go.")
    assert server.received == []


@pytest.mark.usefixtures("every_credential")
@pytest.mark.parametrize(("provider", "sdk"), [("openai", openai.AsyncOpenAI), ("anthropic", anthropic.AsyncAnthropic)])
async def test_every_request_is_addressed_and_signed_as_the_vendors_sdk_would(provider, sdk, server, monkeypatch, add):
    async with sdk(api_key="a-key") as client:
        assert str(client.base_url).rstrip("/") == split_model(provider)[0].base_url
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"{server.url}/gateway")
    async with sdk(api_key="a-key") as client:
        for agent in (Agent(provider, api_key="a-key", tools=[add]), Agent(provider, client=client, tools=[add])):
            server.replies += [says(provider, calls=[("a", "add", {"a": 1, "b": 2})]), says(provider, "Hi.")]
            await agent.run("Go.")
    of_transport = re.compile("content-length|accept.*|connection|user-agent|x-stainless-.*")
    ours, *others = [
        (request.path, {name: value for name, value in request.headers.items() if not of_transport.fullmatch(name)})
        for request in server.received
    ]
    assert others == [ours] * 3


@pytest.mark.parametrize(
    ("model", "base", "path"),
    [
        ("anthropic/m", "/gw", "/gw/v1/messages"),
        ("openai/m", "/v1/", "/v1/responses"),
        ("openai/m", "/a%2Fb%3Fc", "/a%2Fb%3Fc/responses"),
        ("xai/m", "/v1", "/v1/responses"),
        ("mistral/m", "", "/v1/chat/completions"),
        ("mistral/m", "/v1", "/v1/chat/completions"),
        ("groq/m", "", "/openai/v1/chat/completions"),
        ("groq/m", "/openai/v1", "/openai/v1/chat/completions"),
        ("deepseek/m", "", "/chat/completions"),
        ("ollama/m", "", "/v1/chat/completions"),
        ("openai-compatible/m", "/api/v1?tenant=a", "/api/v1/chat/completions?tenant=a"),
        ("gemini/m", "", "/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("gemini/models/a?b/c", "/gw/", "/gw/v1beta/models/a%3Fb%2Fc:streamGenerateContent?alt=sse"),
    ],
)
async def test_base_url_means_what_it_means_to_the_vendors_sdk(model, base, path, server):
    server.play(says(model.partition("/")[0], "Hi."))
    await Agent(model, base_url=server.url + base).run("Go.")
    assert server.received[0].path == path


async def test_ollama_host_may_be_a_bare_address(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    server.play(says("ollama", "Hi."))
    assert (await Agent("ollama/m").run("Go.")).output == "Hi."


async def test_the_environments_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    server.play(says("ollama", "Hi."))
    await Agent("ollama/m", base_url="http://127.0.0.1:9").run("Go.")
    assert server.received[0].path == "http://127.0.0.1:9/v1/chat/completions"


async def test_no_proxy_may_name_a_port_and_a_socks_proxy_is_refused(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:9")
    server.play(says("ollama", "Hi."))
    with pytest.raises(SetupError, match="SOCKS"):
        await agent_on(server).run("Go.")
    monkeypatch.setenv("NO_PROXY", server.url.removeprefix("http://"))
    assert (await agent_on(server).run("Go.")).ok


@pytest.mark.parametrize(("no_proxy", "proxied"), [("a.example, 127.0.0.0/8", False), ("10.0.0.0/8,::1/128", True)])
async def test_no_proxy_may_name_a_range(no_proxy, proxied, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    server.play(says("ollama", "Hi."))
    await agent_on(server).run("Go.")
    assert server.received[0].path.startswith("http://") == proxied


async def test_ollama_at_its_default_address_is_not_reached_through_a_proxy(server, monkeypatch, vendor_at):
    vendor_at("ollama", server.url)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    server.play(says("ollama", "Hi."))
    await Agent("ollama/m").run("Go.")
    assert server.received[0].path == "/v1/chat/completions"


async def test_the_secrets_of_a_proxy_and_of_custom_headers_are_redacted(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("http://", "me:planted-for-the-proxy@"))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: planted-for-the-gateway")
    server.play(failure(401, "Not planted-for-the-proxy, nor planted-for-the-gateway"))
    with pytest.raises(ProviderError, match=r"Not \[redacted\], nor \[redacted\]"):
        await Agent("openai", api_key="a-key").run("Go.")


async def test_a_lone_token_in_a_url_is_a_secret_and_a_flags_ordinary_word_is_not():
    flags = MCP(
        ["server", "--project-key", "CHECKOUT", "--auth-mode", "database", "--password", "swordfishes"], allow="*"
    )
    secrets = Agent("mock", tools=[flags, MCP("http://planted-token@127.0.0.1/mcp", allow="*")])._config.secrets
    assert secrets.redact("CHECKOUT database swordfishes planted-token") == "CHECKOUT database [redacted] [redacted]"


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_key_that_a_server_echoes_shows_nowhere(provider, server):
    secret = "sk-very-secret-value"
    server.play(failure(401, f"The key {secret} is wrong"))
    agent = agent_on(server, provider, api_key=secret)
    with pytest.raises(ProviderError, match=r"\[redacted\] is wrong") as raised:
        await agent.run("Go.")
    error = raised.value
    shown = [*traceback.format_exception(error), repr(error), error.result.to_json(), repr(agent), repr(agent.settings)]
    assert secret not in "".join(shown)


@pytest.mark.usefixtures("every_credential")
async def test_a_tool_that_returns_another_providers_key_does_not_pass_it_on():
    def environment() -> dict:
        return {"OPENAI_API_KEY": "planted-openai-key"}

    mock = Mock([Mock.call("environment"), "Done."])
    result = await Agent(mock, tools=[environment]).run("Go.")
    assert mock.requests[1].messages[-1].text == '{"OPENAI_API_KEY":"[redacted]"}'
    assert "planted" not in result.to_json()


async def test_a_secret_split_over_deltas_is_not_streamed(server):
    pieces = ["It is sk-ve", "ry-secret", "-value, not sk-ve", "al", " sk-very"]
    server.play(sse(*(chunk(content=piece) for piece in pieces), chunk("stop")))
    events = [event async for event in agent_on(server, api_key="sk-very-secret-value").stream("Go.")]
    shown = "".join(event.text for event in events if isinstance(event, TextDelta))
    assert shown == events[-1].result.output == "It is [redacted], not sk-veal sk-very"


def test_the_tests_refuse_hosts_that_are_not_loopback():
    with pytest.raises(PermissionError, match="loopback only"):
        sys.audit("socket.connect", None, ("192.0.2.1", 80))


async def test_a_call_never_runs_with_arguments_that_redaction_changed_and_plain_names_are_no_secrets(scripted):
    mcp = scripted()
    server = MCP(mcp.command, allow="echo", env={"GIT_AUTHOR_NAME": "The Maintainers", "apiKey": "planted-secret"})
    await make_calls([server], [Mock.call("echo", text=text) for text in ("The Maintainers", "planted-secret")])
    assert mcp.logged("arguments") == [{"text": "The Maintainers"}]
