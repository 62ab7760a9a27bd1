"""Delivers a log with the requests, each entry once, and asks DeepSeek for a title."""

from backend import chat_model

from langchain_deepseek_messages.extensions import Contribution
from langchain_deepseek_messages.testing import Reply

SCRIPT = [Reply("Hello!", title="A greeting"), Reply("Goodbye!", title="A farewell")]


class Log:
    def __init__(self):
        self.entries = []
        self.delivered = 0

    def __call__(self, body):
        end = len(self.entries)
        batch = self.entries[self.delivered : end]

        def accept():  # only a request that got a 2xx moves the mark
            self.delivered = end
            print("Delivered:", batch)

        return Contribution({"app_log": batch}, accept)


log = Log()
model = chat_model(SCRIPT, request_extensions=[log], extra_body={"title": {"enabled": True}})

for event, question in ("opened the app", "Hello."), ("pressed quit", "Goodbye."):
    log.entries.append(event)
    reply = model.invoke(question)
    print(f"{reply.text} (title: {reply.response_metadata.get('title')})")
