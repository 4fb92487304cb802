"""A real model, through a third-party MCP server, to a right answer."""

import re

import pytest
from pydantic import BaseModel

from checkrein import MCP
from tests.support.calling import finished
from tests.support.processes import BIN

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]


async def test_the_model_converts_a_time_with_mcp_server_time(real_agent):
    agent = real_agent(tools=[MCP([BIN / "mcp-server-time", "--local-timezone", "UTC"], allow=["convert_time"])])
    result = await agent.run("Convert the time 12:00 from UTC to Asia/Tokyo.")
    print(result.output)
    assert [(call.name, call.outcome) for call in finished(result)] == [("convert_time", "ok")]
    assert re.search(r"21:00|9(:00)? ?PM", result.output, re.IGNORECASE)
    assert min(result.usage.input_tokens, result.usage.output_tokens) > 0


class Order(BaseModel):
    item: str
    quantity: int


async def test_the_model_gives_a_typed_answer(real_agent):
    result = await real_agent(output=Order).run("Submit this order: please send me three kettles.")
    print(result.output)
    assert ("kettle" in result.output.item.lower(), result.output.quantity) == (True, 3)
