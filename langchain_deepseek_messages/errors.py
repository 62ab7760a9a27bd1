"""The package's exceptions and warning categories.

Each error also inherits the LangChain class on its right, which is what retry, fallback and
summarization middleware look at.

    DeepSeekError                      ModelError
    ├── AuthenticationError            ModelAuthenticationError
    │   └── MissingCredentialError
    ├── PermissionDeniedError          ModelPermissionDeniedError
    ├── QuotaError                     ModelPermissionDeniedError
    ├── RateLimitError                 ModelRateLimitError (retryable)
    ├── ContextWindowExceededError     ContextOverflowError
    ├── InvalidRequestError            ModelInvalidRequestError
    │   ├── NotFoundError              ModelNotFoundError
    │   ├── UnsupportedContentError
    │   └── RequestExtensionError
    ├── ContentRefusedError            ModelRefusalError
    ├── SpendLimitError
    │   └── SpendStoreError
    ├── ToolChoiceError
    │   └── StructuredOutputError      OutputParserException
    ├── ServerError                    ModelAPIError (retryable)
    ├── EmptyResponseError             ModelAPIError (retryable)
    ├── MalformedResponseError         ModelAPIError
    ├── InvalidResponseError           ModelAPIError
    ├── TransportError                 ModelConnectionError (retryable)
    ├── RequestTimeoutError            ModelTimeoutError (retryable)
    └── StreamClosedError              IncompleteStreamError (retryable)
"""

from typing import ClassVar

from langchain_core import exceptions as core
from langchain_core.messages import BaseMessage

__all__ = [
    "AttachmentWarning",
    "AuthenticationError",
    "ContentRefusedError",
    "ContextWindowExceededError",
    "DeepSeekError",
    "DeepSeekWarning",
    "EmptyResponseError",
    "HistoryWarning",
    "InvalidRequestError",
    "InvalidResponseError",
    "MalformedResponseError",
    "MissingCredentialError",
    "NotFoundError",
    "PermissionDeniedError",
    "QuotaError",
    "RateLimitError",
    "ReplyWarning",
    "RequestExtensionError",
    "RequestTimeoutError",
    "ServerError",
    "SettingsWarning",
    "SpendLimitError",
    "SpendStoreError",
    "StreamClosedError",
    "StructuredOutputError",
    "ToolChoiceError",
    "TransportError",
    "UnsupportedContentError",
]


class DeepSeekError(core.ModelError):
    """The base of every error that this package raises.

    Attributes:
        code: A stable name for the kind of failure, such as `"RATE_LIMIT"`.
        status_code: The HTTP status, if a response arrived.
        request_id: The id to quote to DeepSeek's support, if the service gave one.
        retry_after: The seconds that the service asked us to wait, if it did.
        detail: What the service said, whole, with credentials removed.
        raw_message: The reply as far as it came, if any of it did. No cut call in it can run.
        unused_retries: How many of `max_retries` were left, if the call could not be repeated
            because part of its answer had been streamed.
    """

    code: ClassVar[str]
    detail: str | None = None
    unused_retries = 0

    def __init__(
        self,
        message: str,
        *,
        status_code: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        raw_message: BaseMessage | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.request_id = request_id
        self.retry_after = retry_after
        self.raw_message = raw_message


class AuthenticationError(DeepSeekError, core.ModelAuthenticationError):
    """The key is not valid."""

    code = "AUTH"


class MissingCredentialError(AuthenticationError):
    """No key was given."""

    code = "MISSING_CREDENTIAL"


class PermissionDeniedError(DeepSeekError, core.ModelPermissionDeniedError):
    """The key may not do this."""

    code = "AUTH"


class QuotaError(DeepSeekError, core.ModelPermissionDeniedError):
    """The account's balance or file storage is used up."""

    code = "QUOTA"


class RateLimitError(DeepSeekError, core.ModelRateLimitError):
    """The account has too many requests in flight.

    Attributes:
        concurrency_limit: How many it may have, if the service said.
    """

    code = "RATE_LIMIT"
    concurrency_limit: int | None = None


class ContextWindowExceededError(DeepSeekError, core.ContextOverflowError):
    """The input and `max_tokens` together do not fit the model's context.

    Attributes:
        limit: The size of the context in tokens, if the service said.
        input_tokens: The size of the input, if the service said.
        max_tokens: The output limit that the request asked for.
    """

    code = "CONTEXT_WINDOW_EXCEEDED"
    limit: int | None = None
    input_tokens: int | None = None
    max_tokens: int | None = None


class InvalidRequestError(DeepSeekError, core.ModelInvalidRequestError):
    """A setting or the input is wrong, as judged here or by the service.

    Attributes:
        stale_file_ids: If the request cites files that are gone, those that the service named,
            which may be none. Otherwise None.
        lacks_thinking: Whether the service wanted a past turn's thinking, and did not get it.
        refused_image: If the service refused an image, the numbers in the place that it named
            (the turn, perhaps the block, the image), which may be none. Otherwise None.
    """

    code = "INVALID_REQUEST"
    stale_file_ids: tuple[str, ...] | None = None
    lacks_thinking = False
    refused_image: tuple[int, ...] | None = None


class NotFoundError(InvalidRequestError, core.ModelNotFoundError):
    """The endpoint has no such route, model or file."""


class UnsupportedContentError(InvalidRequestError):
    """A message holds content that cannot be sent."""

    code = "UNSUPPORTED_CONTENT"


class RequestExtensionError(InvalidRequestError):
    """A request extension failed, or its fields clash with others."""

    code = "REQUEST_EXTENSION"


class ContentRefusedError(DeepSeekError, core.ModelRefusalError):
    """Moderation refused the input, or an answer that had to be a tool call.

    Attributes:
        message_indexes: If it was the input, the positions of the messages since the last reply
            that was accepted. One of them holds what was refused.
        message_ids: The ids of those messages, with None where one has no id.
    """

    code = "CONTENT_REFUSED"
    message_indexes: tuple[int, ...] = ()
    message_ids: tuple[str | None, ...] = ()


class SpendLimitError(DeepSeekError):
    """The limit of `track_spend` is reached, or cannot be kept because a model has no prices."""

    code = "SPEND_LIMIT"


class SpendStoreError(SpendLimitError):
    """The database of a `SpendStore` cannot be used, so a limit cannot be kept."""

    code = "SPEND_STORE"


class ToolChoiceError(DeepSeekError):
    """A tool call was forced, and the model made no usable one."""

    code = "TOOL_CHOICE"


class StructuredOutputError(ToolChoiceError, core.OutputParserException):
    """The model's answer does not match the schema."""


class ServerError(DeepSeekError, core.ModelAPIError):
    """The service failed or is overloaded.

    Attributes:
        is_overloaded: Whether the service said that it is overloaded.
    """

    code = "SERVER"
    is_overloaded = False


class EmptyResponseError(DeepSeekError, core.ModelAPIError):
    """The reply has no text and no tool call, and asking again did not help."""

    code = "EMPTY_RESPONSE"


class MalformedResponseError(DeepSeekError, core.ModelAPIError):
    """The reply breaks the Messages protocol or one of our size limits."""

    code = "MALFORMED_RESPONSE"
    is_retryable = False


class InvalidResponseError(DeepSeekError, core.ModelAPIError):
    """A request for JSON, such as a Files one, succeeded, but its answer cannot be read."""

    code = "INVALID_RESPONSE"
    is_retryable = False


class TransportError(DeepSeekError, core.ModelConnectionError):
    """No response could be had from the endpoint."""

    code = "TRANSPORT"


class RequestTimeoutError(DeepSeekError, core.ModelTimeoutError):
    """The request made no progress for too long."""

    code = "TIMEOUT"


class StreamClosedError(DeepSeekError, core.IncompleteStreamError):
    """The connection ended before the reply did."""

    code = "STREAM_CLOSED"


class DeepSeekWarning(UserWarning):
    """The base of every warning that this package gives."""


class SettingsWarning(DeepSeekWarning):
    """A setting has no effect, or needs a decision."""


class HistoryWarning(DeepSeekWarning):
    """The history could not be sent just as it was given."""


class ReplyWarning(DeepSeekWarning):
    """The reply lacks something that the caller probably expects."""


class AttachmentWarning(DeepSeekWarning):
    """An image was left out, or could not be uploaded or remembered."""
