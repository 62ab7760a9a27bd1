"""Keeps message ids apart where a host gives every reply the same one.

LangGraph would take each such reply for an edit of the last, and overwrite it.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from .._account.account import Account
from .._config.call_config import CallConfig
from .._support.log import logger

_RECENT_MESSAGES = 50  # such a host's last reply has the id too, so the search can be short


def unless_repeated(
    config: CallConfig, account: Account, history: Sequence[BaseMessage], reply_id: str
) -> str | None:
    """Return the host's id for a message, or None to have LangChain make one."""
    recent = history[-_RECENT_MESSAGES:]
    is_repeated = any(reply_id in (m.id, m.response_metadata.get("id")) for m in recent)
    if not config.is_official:  # a graph's node need not pass its earlier replies on
        is_repeated = is_repeated or bool(account.message_ids.get(reply_id))
        account.message_ids.put(reply_id, True)
    if is_repeated and reply_id:
        logger.info("Tolerated in the stream: a repeated message id")
    return None if is_repeated else reply_id or None
