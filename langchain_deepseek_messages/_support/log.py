"""The package's logger. No line may hold a key, a header's value or a message's content."""

import logging

logger = logging.getLogger("langchain_deepseek_messages")
logger.addHandler(logging.NullHandler())
