"""A real MCP server, over stdio."""

import sys
from pathlib import Path

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import AttachmentWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import THREAD, picture


async def test_a_thread_outlives_whatever_the_server_returns(tmp_path):
    photo = tmp_path / "photo.png"
    photo.write_bytes(picture(icc_profile=b"profile").replace(b"ICC Profile", b"ICC Profil?"))
    arguments = [str(Path(__file__).with_name("mcp_server.py")), str(photo)]
    client = Client(StdioTransport(sys.executable, arguments, keep_alive=False))
    emulator = Emulator([Reply(calls=[Call("fetch_everything", {"topic": "cats"})]), "One", "Two"])

    async with MCPAdapter(client) as adapter:
        tools = await adapter.list_tools()
        agent = create_agent(emulator.chat_model(), tools, checkpointer=InMemorySaver())
        for question in "Cats?", "More?":
            with pytest.warns(AttachmentWarning, match="placeholder"):
                await agent.ainvoke({"messages": question}, THREAD)

    _, first, later = emulator.requests
    assert "All about cats:\n\n<｜image｜>" in first.prompt
    assert first.prompt.count("cannot be shown") == 4
    assert "https://a.example/a.pdf" in first.prompt
    assert later.prompt.startswith(first.prompt)
