"""Says which messages moderation may have refused. The service does not."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from .._request.assistant import is_refused
from ..errors import ContentRefusedError


def since_last_accepted_reply(messages: Sequence[BaseMessage]) -> int:
    """Return the position of the first message that no accepted request has held."""
    replies = [
        position
        for position, message in enumerate(messages)
        if isinstance(message, AIMessage) and not is_refused(message)
    ]
    # Middleware writes assistant messages too, but only a model's have metadata.
    from_a_model = [position for position in replies if messages[position].response_metadata]
    return max(from_a_model or replies, default=-1) + 1


def name_suspects(error: ContentRefusedError, messages: Sequence[BaseMessage]) -> None:
    suspects = range(since_last_accepted_reply(messages), len(messages))
    error.message_indexes = tuple(suspects)
    error.message_ids = tuple(messages[position].id for position in suspects)
    if suspects:
        last = f" to messages[{suspects[-1]}]" if len(suspects) > 1 else ""
        error.args = (f"{error} New since the last accepted reply: messages[{suspects[0]}]{last}.",)
