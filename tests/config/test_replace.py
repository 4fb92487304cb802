from checkrein import MCP, Agent, Mock
from tests.support.wire import agent_on, says


async def test_a_copy_has_its_own_settings_and_uses_the_originals_sockets(server, add):
    server.play(says("ollama", "Hi."))
    async with agent_on(server, tools=[add]) as agent:
        copies = [agent.replace(system="Be brief."), agent.replace(temperature=0), agent.replace(tools=[])]
        for one in (agent, *copies, agent.replace(model="openai-compatible/small"), agent):
            await one.run("Hi.")
    assert len({request.port for request in server.received}) == 1
    assert [(it["model"], it.get("temperature"), "tools" in it, len(it["messages"])) for it in server.bodies] == [
        ("m", None, True, 1),
        ("m", None, True, 2),
        ("m", 0, True, 1),
        ("m", None, False, 1),
        ("small", None, True, 1),
        ("m", None, True, 1),
    ]


async def test_a_copy_does_not_probe_or_connect_to_a_server_again(remotes):
    remote = remotes.mcp()

    async def requests_of(agent):
        before = len(remote.requests)
        await agent.run("Hi.")
        return len(remote.requests) - before

    async with Agent(Mock(["Hi."]), tools=[MCP(remote.url, allow="*")]) as agent:
        assert await requests_of(agent.replace(model=Mock(["Ho."]))) == await requests_of(agent)


async def test_a_copys_secrets_and_key_stay_its_own(server):
    server.play(says("ollama", "violet-teapot-7 first-key-123456"))
    agent = agent_on(server, api_key="first-key-123456")
    copy = agent.replace(secrets=["violet-teapot-7"], api_key="other-key-123456")
    assert [(await one.run("Hi.")).output for one in (copy, agent)] == [
        "[redacted] [redacted]",
        "violet-teapot-7 [redacted]",
    ]
    assert ["first-key" in str(request.headers) for request in server.received] == [False, True]


async def test_another_provider_gets_none_of_this_ones_key_headers_or_price(server):
    server.play(says("ollama", "Hi."))
    extras = {"api_key": "first-key-123456", "extra_headers": {"X-Team": "blue"}, "price": {"input": 0, "output": 0}}
    copy = agent_on(server, "anthropic", **extras).replace(model="openai-compatible/m", base_url=server.url)
    result, headers = await copy.run("Hi."), str(server.received[0].headers)
    assert (result.cost_usd, "first-key" in headers, "blue" in headers) == (None, False, False)
