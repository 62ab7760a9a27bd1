"""Gives the examples their model: the scripted emulator, or DeepSeek itself when LIVE=1."""

import os

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Emulator


def chat_model(script, concurrency_limit=None, cache="any_prefix", **settings):
    if os.environ.get("LIVE") == "1":
        print("Using DeepSeek, with the key in DEEPSEEK_API_KEY.\n")
        return ChatDeepSeekMessages(**settings)
    print("Using the emulator: its replies are scripted, and it is no model.")
    print("Set LIVE=1 and DEEPSEEK_API_KEY to use DeepSeek.\n")
    return Emulator(script, concurrency_limit=concurrency_limit, cache=cache).chat_model(**settings)
