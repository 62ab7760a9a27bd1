"""What LangChain itself costs: a chat model that yields the same deltas with no I/O."""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from .frames import expected_text, tokens


class Floor(BaseChatModel):
    """Builds one chunk for each delta, with the ordinary constructors."""

    kind: str
    count: int
    seconds: float = 0

    @property
    def _llm_type(self):
        return "floor"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        message = AIMessage(expected_text(self.count), id="floor")
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        if self.kind == "text":
            for token in tokens(self.count):
                yield ChatGenerationChunk(message=AIMessageChunk(token, id="floor"))
            return
        identity = {"id": "call", "name": "write"}
        for text in ['{"text": "', *tokens(self.count), '"}']:
            fragment, identity = {"index": 0, "args": text, **identity}, {}
            message = AIMessageChunk("", id="floor", tool_call_chunks=[fragment])
            yield ChatGenerationChunk(message=message)

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(self.seconds)
        return self._generate(messages)

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages):
            yield chunk
