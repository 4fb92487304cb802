"""Reasoning that a model writes into its text is thinking, in the result and in the stream."""

import json

import pytest

from checkrein import Judge, TextDelta, ThinkingDelta
from tests.support.wire import DIALECTS, agent_on, chunk, says, sse

ADD = [("a", "add", {"a": 1, "b": 2})]


def in_pieces(text, size, finish="stop"):
    return sse(*(chunk(content=text[at : at + size]) for at in range(0, len(text), size)), chunk(finish))


async def heard(stream):
    """The thinking and the text, as they were streamed and as the result has them."""
    events = [event async for event in stream]
    streamed = tuple("".join(e.text for e in events if isinstance(e, kind)) for kind in (ThinkingDelta, TextDelta))
    return streamed, (events[-1].result.thinking, events[-1].result.text)


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
@pytest.mark.parametrize(
    ("model", "written", "thinking", "text"),
    [
        ("m", "<think>Is 1 < 2?</think>\n\nYes.", "Is 1 < 2?", "Yes."),
        ("m", "\n<think></think>Yes.", "", "Yes."),
        ("m", "[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes."),
        ("m", "<thought>Hm.</thought>Yes.", "Hm.", "Yes."),
        ("m", "<think>Hm.</think>Write <think>x</think> first.", "Hm.", "Write <think>x</think> first."),
        ("deepseek-r1:8b", "Hm.\n</think>\n\nYes.", "Hm.\n", "Yes."),
        ("QwQ-32B", "Hm.</think>Yes.", "Hm.", "Yes."),
        ("QwQ-32B", "Hm.</think>4", "Hm.", "4"),
        ("QwQ-32B", "Hm.</think><t", "Hm.", "<t"),
        ("QwQ-32B", "Hm. </think> Yes.", "Hm. ", "Yes."),
        ("QwQ-32B", 'Say "yes"</think>Yes.', 'Say "yes"', "Yes."),
        ("QwQ-32B", "Try:\n```\nx\n</think>\nYes.", "Try:\n```\nx\n", "Yes."),
        ("QwQ-32B", "Try:\n```\nx\n</think>\n```\ny\n```", "Try:\n```\nx\n", "```\ny\n```"),
        ("QwQ-32B", "End with `</think>`.\n</think>\nYes.", "End with `</think>`.\n", "Yes."),
        ("QwQ-32B", "Hm.</think>\n<think>No?</think>Yes.", "Hm.No?", "Yes."),
        ("m", "<think>Hm.</think>\n<think>No?</think>Yes.", "Hm.No?", "Yes."),
        ("QwQ-32B", "<think>Hm.</think>Yes.", "Hm.", "Yes."),
    ],
)
async def test_tagged_reasoning_is_thinking_however_it_is_split(model, written, thinking, text, size, server):
    server.play(in_pieces(written, size))
    assert await heard(agent_on(server, f"ollama/{model}").stream("Go.")) == ((thinking, text), (thinking, text))


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("model", ["m", "deepseek-r1"])
@pytest.mark.parametrize(
    "text",
    [
        "Models write <think>like this</think>\nand go on.",
        "It ends with </think> and then answers.",
        "Look for `</think>`.",
        'The tag "</think>" ends it.',
        "Reasoning is tagged. </think> ends it.",
        "```\n</think>\n```",
        "<thin",
        " <b>Yes</b>",
    ],
)
async def test_a_tag_inside_an_answer_stays_text(text, model, size, server):
    server.play(in_pieces(text, size))
    assert await heard(agent_on(server, f"ollama/{model}").stream("Go.")) == (("", text), ("", text))


async def test_an_unknown_template_that_opens_the_tag_is_read_and_then_expected(server):
    server.play(in_pieces("Hm.\n</think>\nYes.", 3))
    chat = agent_on(server).chat()
    assert (await heard(chat.stream("Go.")))[1] == ("Hm.\n", "Yes.")
    assert (await heard(chat.stream("Again.")))[0] == ("Hm.\n", "Yes.")
    assert "Hm." not in json.dumps(server.bodies[1])


@pytest.mark.parametrize(("model", "written"), [("m", "<think>Hm, wel"), ("qwq", "Hm, wel")])
async def test_reasoning_that_is_cut_off_is_not_an_answer(model, written, server):
    server.play(in_pieces(written, 2, "length"))
    assert await heard(agent_on(server, f"ollama/{model}").stream("Go.")) == (("Hm, wel", ""), ("Hm, wel", ""))


@pytest.mark.parametrize(("model", "thinking"), [("ollama/deepseek-r1", "Hm."), ("anthropic/claude-sonnet-5", "")])
async def test_a_closing_tag_is_text_where_the_server_separates_reasoning_itself(model, thinking, server):
    text = "Like so:\n</think>\nSee?"
    server.play(says(model.partition("/")[0], text, thinking=thinking))
    assert await heard(agent_on(server, model).stream("Go.")) == ((thinking, text), (thinking, text))


@pytest.mark.parametrize("provider", DIALECTS)
async def test_tags_are_read_on_every_dialect_beside_calls_and_in_a_verdict(provider, server, add):
    replies = [("<think>Add.</think>", ADD), ("<think>Easy.</think>3", ()), ("<think>FAIL? No.</think>PASS", ())]
    server.play(*(says(provider, *reply) for reply in replies))
    result = await agent_on(server, f"{provider}/m", tools=[add], guardrails=[Judge("Right?")]).run("Go.")
    assert (result.output, add.calls) == ("3", [(1, 2)])
    assert "think>" not in json.dumps(server.bodies)
