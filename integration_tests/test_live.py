"""These call DeepSeek, and cost a little."""

import asyncio
import io

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from PIL import Image

from langchain_deepseek_messages import ChatDeepSeekMessages
from tests.support import add_up, image_block

pytestmark = pytest.mark.live


@pytest.fixture
def model():
    return ChatDeepSeekMessages(max_tokens=8192)


def test_text(model):
    reply = model.invoke("Reply with the one word: pong", thinking=False)
    assert "pong" in reply.text.lower()
    assert "reasoning_content" not in reply.additional_kwargs
    assert reply.usage_metadata["output_tokens"] > 0


def test_thinking_streams_and_is_signed(model):
    reply = add_up(list(model.stream("What is 17 * 23? Answer with the number.")))
    assert "391" in reply.text
    assert reply.additional_kwargs["reasoning_content"]
    assert "signature" in reply.additional_kwargs["deepseek_replay"]["blocks"][0]


def test_a_tool_turn_continues(model):
    def get_door_code() -> str:
        """Get the code of the front door."""
        return "7391"

    state = create_agent(model, [get_door_code]).invoke({"messages": "What is the door code?"})
    assert "7391" in state["messages"][-1].text


async def test_a_cancelled_stream_leaves_the_model_usable(model):
    started = asyncio.Event()

    async def read():
        async for _ in model.astream("Count to 2,000, in words."):
            started.set()

    task = asyncio.create_task(read())
    await asyncio.wait_for(started.wait(), 120)
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert "pong" in (await model.ainvoke("Reply with the one word: pong")).text.lower()


def test_an_uploaded_image_is_seen(model):
    """A fall back to inline would warn, and warnings are errors here."""
    Image.new("RGB", (256, 256), "red").save(png := io.BytesIO(), "PNG")
    question = HumanMessage([image_block(png.getvalue()), "Name this colour in one word."])
    assert "red" in model.invoke([question], attachments={"lifetime": 3600}).text.lower()
