"""A scripted agent that reads pages, for the tests of compaction."""

import json
from itertools import count

from langchain.agents import create_agent
from langchain_core.messages import messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from benchmarks.bill import SETTINGS, text
from langchain_deepseek_messages.middleware import CompactionMiddleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import THREAD

TRIGGER = 6000
RECORD = "deepseek_compaction"


class Report(BaseModel):
    verdict: str


def asks_for_summary(request):
    return "replaced by a summary" in request.prompt[-700:]


def summary(number=""):
    return f"{text('Found', 66)}SUMMARY {number}"


def tokens(request):
    return len(request.prompt) // 4


def answers(reader):
    return [each.prompt for each in reader.requests if not asks_for_summary(each)]


def carriers(messages):
    return [message for message in messages if RECORD in message.response_metadata]


def through_json(messages, **options):
    return messages_from_dict(json.loads(json.dumps(messages_to_dict(messages), **options)))


def without_ids(messages):
    return [message.model_copy(update={"id": None}) for message in messages]


class Reader:
    """An agent that reads pages. It is built anew for each request, as in a new process."""

    def __init__(self, middleware=None, summary=None, create=create_agent, **options):
        self.middleware = middleware or [CompactionMiddleware(TRIGGER, keep=1500)]
        self.page_tokens, self.thinking_tokens, self.usage = lambda page: 1000, 6, {}
        self.emulator = Emulator(
            self._respond, cache="documented", context_window=options.pop("window", 2**20)
        )
        self.settings = SETTINGS | options.pop("settings", {})
        self.requests = self.emulator.requests
        self._summary, self._create, self._options = summary, create, options
        self._pages, self._left, self.saver = count(), 0, options.pop("saver", InMemorySaver())

    @property
    def agent(self):
        def read(page: int) -> str:
            """Read a page."""
            return f"{text(f'Page {page}', self.page_tokens(page))}End of {page}."

        model = self.emulator.chat_model(**self.settings)
        options = {"system_prompt": "You read.", **self._options}
        return self._create(
            model, [read], middleware=self.middleware, checkpointer=self.saver, **options
        )

    @property
    def summaries(self):
        """The requests for one, without the model's own follow-ups to an empty reply."""
        last_turns = ((each, str(each.body["messages"][-1])) for each in self.requests)
        return [each for each, turn in last_turns if "replaced by a summary" in turn]

    def _respond(self, request):
        if asks_for_summary(request):
            given = self._summary.pop(0) if isinstance(self._summary, list) else self._summary
            given = given(request) if callable(given) else given
            return summary(len(self.summaries)) if given is None else given
        self._left -= 1
        thinking = text("Hmm", self.thinking_tokens)
        if self._left >= 0:
            calls = [Call("read", {"page": next(self._pages)})]
            return Reply(thinking=thinking, calls=calls, usage=self.usage)
        answers = [Call("Report", {"verdict": "Good"})] * ("Report" in request.tool_names)
        answers += [Call("answer", {"verdict": "Good"})] * ("answer" in request.tool_names)
        return Reply("Done.", thinking=thinking, calls=answers)

    def input(self, request, pages):
        self._left = pages
        return {"messages": request}

    def ask(self, request, pages=0, config=THREAD):
        return self.agent.invoke(self.input(request, pages), config)


def compaction(**options):
    return CompactionMiddleware(TRIGGER, keep=1500, **options)
