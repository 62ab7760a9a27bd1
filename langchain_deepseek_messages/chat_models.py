"""The chat model: its fields and LangChain's hooks."""

import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr, model_validator

from ._call.prepared import PreparedCall, connect_files
from ._call.tokens import estimate_request, estimate_text
from ._config.arguments import SECRET_ARGUMENTS, read_arguments, with_hidden_key
from ._config.call_config import CallConfig
from ._config.profile import build_profile
from ._config.settings import SETTING_NAMES, Settings
from ._http import drivers
from ._http.endpoint import API_KEY_VARIABLE
from ._http.pool import Pool
from ._http.session import Clients
from ._request.roles import to_message
from ._request.tools import normalize_tools
from ._response.message import PROVIDER
from ._structured.runnable import StructuredOutput
from ._structured.target import Target
from ._version import VERSION
from ._wire.json import encode
from .attachments import FilesClient
from .errors import InvalidRequestError

__all__ = ["ChatDeepSeekMessages"]

_TRACED_SETTINGS = ("model", "thinking", "reasoning_effort", "max_tokens", "temperature", "top_p")
# These change how a request travels, and not what the model answers.
_DELIVERY_SETTINGS = SECRET_ARGUMENTS | {"max_retries", "request_extensions", "timeout"}
_METHODS = ("function_calling", "json_mode", "json_schema")


class ChatDeepSeekMessages(BaseChatModel, Settings):
    """DeepSeek's models, over their native Messages API.

    Example:
        ```python
        model = ChatDeepSeekMessages()  # deepseek-flash, with the key from DEEPSEEK_API_KEY
        reply = model.invoke("Why is the sky blue?")
        print(reply.additional_kwargs["reasoning_content"], reply.text)
        ```

    Every setting can also be passed to one call. The argument names of `ChatDeepSeek`,
    `ChatOpenAI` and `ChatAnthropic` are understood, and those with no effect give a warning.
    """

    streaming: bool = False
    """True makes `invoke` fire token callbacks. An explicit False makes `stream` yield once."""

    _pool: Pool = PrivateAttr(default_factory=Pool)

    @model_validator(mode="before")
    @classmethod
    def _read_arguments(cls, given: Any) -> Any:
        return read_arguments(given, cls.model_fields) if isinstance(given, Mapping) else given

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self._add_version("langchain-deepseek-messages", VERSION)

    @property
    def model_name(self) -> str:
        """`model`, under the name that `ChatDeepSeek` and `ChatOpenAI` give it."""
        return self.model

    @property
    def files(self) -> FilesClient:
        """A Files API client with this model's endpoint and key."""
        return FilesClient(partial(connect_files, self), self._clients(self))

    if not TYPE_CHECKING:  # keeps LangChain's return type, whose class is private

        def bind(self, **kwargs: Any) -> Any:
            """Bind settings for later calls."""
            return super().bind(**with_hidden_key(kwargs))

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind tools.

        Args:
            tools: Functions, tools, pydantic classes, TypedDicts, OpenAI or Anthropic dicts, and
                web tools such as `{"type": "deepseek_web_search"}`.
            tool_choice: In LangChain's, OpenAI's or Anthropic's spelling. A forced choice ends in
                a call or in an error, never in prose alone.
            **kwargs: Settings for these calls. `strict` and `parallel_tool_calls` are accepted,
                but the service enforces neither.
        """
        if tool_choice is not None:
            kwargs["tool_choice"] = tool_choice
        return self.bind(tools=normalize_tools(tools), **kwargs)

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: Literal["function_calling", "json_mode", "json_schema"] = "function_calling",
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable whose output is a validated value of the schema.

        Args:
            schema: A pydantic class, a TypedDict or a JSON Schema. With `json_mode` it may be
                left out, to take any object.
            include_raw: Return `raw`, `parsed` and `parsing_error` instead of raising when the
                answer is missing, cut, refused or invalid.
            method: All three end in a forced tool call, as the service has no other way.
            tools: More tools for the model, such as web search.
            **kwargs: Settings for these calls.
        """
        if method not in _METHODS:
            raise InvalidRequestError(f"method must be one of: {', '.join(_METHODS)}.")
        if schema is None and method != "json_mode":
            raise InvalidRequestError('A schema is needed, unless method is "json_mode".')
        target = Target(schema)
        traced = {"kwargs": {"method": method}, "schema": schema}
        options = {**kwargs, "tool_choice": "any", "ls_structured_output_format": traced}
        model = self.bind_tools([target.tool, *(tools or ())], **options)
        return StructuredOutput(model, target, include_raw=include_raw)

    def get_num_tokens(self, text: str) -> int:
        """Estimate offline: 0.3 tokens for an ASCII character, and 0.6 for any other."""
        return super().get_num_tokens(text) if self.custom_get_token_ids else estimate_text(text)

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        """Estimate offline what would be sent: text, reasoning, tools and attachments."""
        history = self._convert_input(messages).to_messages()
        return estimate_request(history, tools, CallConfig(self), self.get_num_tokens)

    def close(self) -> None:
        """Close the connections of sync calls. The model stays usable."""
        self._pool.close()

    async def aclose(self) -> None:
        """Close the connections of sync calls and of this event loop. The model stays usable."""
        await self._pool.aclose()

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call, clients = self._prepare(messages, stop, kwargs)
        message = drivers.run(call.generate(), clients)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call, clients = self._prepare(messages, stop, kwargs)
        message = await drivers.arun(call.generate(), clients)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        call, clients = self._prepare(messages, stop, kwargs)
        return drivers.stream(call.stream(), clients)

    def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call, clients = self._prepare(messages, stop, kwargs)
        return drivers.astream(call.stream(), clients)

    def _prepare(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> tuple[PreparedCall, Clients]:
        as_blocks = self.output_version == "v1"
        call = PreparedCall(self, messages, {**kwargs, "stop": stop}, as_blocks=as_blocks)
        return call, self._clients(call.config.settings)

    def _clients(self, settings: Settings) -> Clients:
        return Clients(self._pool, settings.http_client, settings.http_async_client)

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        """LangChain refuses dicts with unknown roles or bad arguments before we would see them."""
        if not isinstance(model_input, list | tuple):
            return super()._convert_input(model_input)
        messages = [to_message(item, position) for position, item in enumerate(model_input)]
        return ChatPromptValue.model_construct(messages=messages)

    @property
    def _llm_type(self) -> str:
        return "deepseek-messages"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TRACED_SETTINGS}

    def _get_invocation_params(
        self, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        public = {name: value for name, value in kwargs.items() if name not in SECRET_ARGUMENTS}
        return super()._get_invocation_params(stop=stop, **public)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop=self.stop if stop is None else stop, **kwargs)
        params["ls_provider"] = PROVIDER
        return params

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """The cache key, from live settings. Hashed, since a call's arguments may hold a key."""
        settings = {name: getattr(self, name) for name in SETTING_NAMES - _DELIVERY_SETTINGS}
        settings["attachments"] = self.attachments.model_dump()
        context = [CallConfig(self).root, self.output_version, stop, sorted(kwargs.items())]
        digest = hashlib.sha256(encode([sorted(settings.items()), *context])).hexdigest()
        return f"{self._llm_type}:{kwargs.get('model') or self.model}:{digest}"

    def _resolve_model_profile(self) -> ModelProfile:
        return build_profile(CallConfig(self))

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @property
    def lc_secrets(self) -> dict[str, str]:
        return {"api_key": API_KEY_VARIABLE}

    @property
    def lc_attributes(self) -> dict[str, Any]:
        policy = self.attachments.model_dump(exclude_defaults=True)
        return {"attachments": policy} if policy else {}

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """A copy shares the caller's HTTP clients, which cannot be copied."""
        shared = {id(client): client for client in (self.http_client, self.http_async_client)}
        memo = {} if memo is None else memo
        memo.update(shared)
        return super().__deepcopy__(memo)
