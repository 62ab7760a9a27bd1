"""The chat model: its fields and LangChain's hooks."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args, overload

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr, model_validator
from typing_extensions import TypeForm

from ._admission.batches import MarksBatches
from ._call import service
from ._call.prepared import PreparedCall, thinks_at_first
from ._call.service import connect_files
from ._call.tokens import estimate_request, estimate_text
from ._config.arguments import DerivedProfile, read_arguments
from ._config.binding import ModelBinding
from ._config.call_config import CallConfig, ConfigCache
from ._config.configurable import ConfigurableAlternatives, ConfigurableFields
from ._config.identity import (
    build_profile,
    cache_key,
    restored_state,
    storable_state,
    traced_settings,
)
from ._config.peers import refusal
from ._config.secrets import hide_secrets, revealed, without_secrets
from ._config.settings import Settings, describe
from ._flow import drivers
from ._http.endpoint import API_KEY_VARIABLE
from ._http.pool import Pool
from ._http.session import Clients
from ._request.messages import to_message, wrap_nonstandard_blocks
from ._request.tools import normalize_tools
from ._response.message import PROVIDER, generation_info, review_result
from ._structured import answer_check
from ._structured.runnable import StructuredOutput
from ._structured.target import Target
from ._support.forking import import_for_first_call
from ._support.reporting import remember_caller
from ._version import VERSION
from .account import Balance, ModelInfo
from .attachments import FilesClient
from .errors import InvalidRequestError

if TYPE_CHECKING:
    from ._config.peers import PeerSpellings

    class _TypedSettings(Settings, PeerSpellings): ...

else:
    _TypedSettings = Settings

__all__ = ["ChatDeepSeekMessages"]

_Schema = TypeVar("_Schema")
_Method = Literal["function_calling", "json_mode", "json_schema"]
_Hook = TypeVar("_Hook", bound=Callable[..., Any])


def _with_stored_signature(hook: _Hook) -> _Hook:
    """LangChain inspects this hook on every call, which is 3% of a short one."""
    vars(hook)["__signature__"] = inspect.signature(hook)
    return hook


class ChatDeepSeekMessages(MarksBatches, BaseChatModel, _TypedSettings):
    """DeepSeek's models, over their native Messages API.

    Example:
        ```python
        model = ChatDeepSeekMessages()  # deepseek-flash, with the key from DEEPSEEK_API_KEY
        reply = model.invoke("Why is the sky blue?")
        print(reply.additional_kwargs["reasoning_content"], reply.text)
        ```

    Every setting can also be passed to one call. The argument names of `ChatDeepSeek`,
    `ChatOpenAI` and `ChatAnthropic` are understood. One that would change the answer is honoured
    or refused, and a hint that has no effect gives a warning.
    """

    __doc__ = f"{__doc__}{describe(Settings)}"

    _pool: Pool = PrivateAttr(default_factory=Pool)
    _configs: ConfigCache = PrivateAttr(default_factory=ConfigCache)

    @model_validator(mode="before")
    @classmethod
    def _read_arguments(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        arguments = read_arguments(given, cls.model_fields)
        arguments.warn_of_ignored()
        return arguments.values

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self._add_version("langchain-deepseek-messages", VERSION)

    @property
    def files(self) -> FilesClient:
        """A Files API client with this model's endpoint and key."""
        return FilesClient(lambda: connect_files(CallConfig(self)), self._clients(self))

    if not TYPE_CHECKING:  # a type checker keeps the inherited declarations of these

        @property
        def model_name(self) -> str:
            """`model`, under the name that `ChatDeepSeek` and `ChatOpenAI` give it."""
            return self.model

        def bind(self, **kwargs: Any) -> Any:
            """Bind settings for later calls."""
            return ModelBinding(bound=self, kwargs={}, config={}).bind(**kwargs)

        def with_config(self, config: Any = None, **kwargs: Any) -> Any:
            """Bind a config for later calls."""
            return self.bind().with_config(config, **kwargs)

        def configurable_fields(self, **kwargs: Any) -> Any:
            """Let a call's config set these fields, also after `bind_tools`."""
            return ConfigurableFields(**vars(super().configurable_fields(**kwargs)))

        def configurable_alternatives(self, *args: Any, **kwargs: Any) -> Any:
            """Let a call's config choose another model, also after `bind_tools`."""
            plain = super().configurable_alternatives(*args, **kwargs)
            return ConfigurableAlternatives(**vars(plain))

        def generate_prompt(self, *args: Any, **kwargs: Any) -> LLMResult:
            """Answer each prompt. `invoke` and `batch` come through here."""
            return review_result(super().generate_prompt(*args, **kwargs))

        async def agenerate_prompt(self, *args: Any, **kwargs: Any) -> LLMResult:
            """The async form of `generate_prompt`."""
            return review_result(await super().agenerate_prompt(*args, **kwargs))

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
            **kwargs: Settings for these calls. With `strict=True`, a call whose arguments do not
                match its tool's schema is corrected, and never runs. With
                `parallel_tool_calls=False`, a reply has at most one call.
        """
        if tool_choice is not None:
            kwargs["tool_choice"] = tool_choice
        return self.bind(tools=normalize_tools(tools), **kwargs)

    @overload
    def with_structured_output(
        self,
        schema: TypeForm[_Schema],
        *,
        include_raw: Literal[False] = False,
        method: _Method = ...,
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, _Schema]: ...

    @overload
    def with_structured_output(
        self,
        schema: Any = None,
        *,
        include_raw: bool = False,
        method: _Method = ...,
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]: ...

    def with_structured_output(
        self,
        schema: Any = None,
        *,
        include_raw: bool = False,
        method: _Method = "function_calling",
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable whose output is a validated value of the schema.

        Args:
            schema: Any type that pydantic's `TypeAdapter` takes, such as a class, an `Enum` or
                `list[Person]`, or a JSON Schema. With `json_mode` it may be left out, to take any
                object.
            include_raw: Return `raw`, `parsed` and `parsing_error` instead of raising when the
                answer is missing, cut, refused or invalid.
            method: All three end in a forced tool call, as the service has no other way.
            tools: More tools for the model, such as web search.
            **kwargs: Settings for these calls.
        """
        if method not in get_args(_Method):
            raise InvalidRequestError(f"method must be one of: {', '.join(get_args(_Method))}.")
        if schema is None and method != "json_mode":
            raise InvalidRequestError('A schema is needed, unless method is "json_mode".')
        target = Target(schema)
        traced = {"kwargs": {"method": method}, "schema": target.traced}
        options = {**kwargs, "tool_choice": "any", "ls_structured_output_format": traced}
        model = self.bind_tools([target.tool, *(tools or ())], **options)
        return StructuredOutput(model, target, include_raw=include_raw)

    def get_num_tokens(self, text: str) -> int:
        """Estimate offline, by cutting the text much as DeepSeek's tokenizer does."""
        return super().get_num_tokens(text) if self.custom_get_token_ids else estimate_text(text)

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        """Estimate offline what would be sent: text, reasoning, tools and attachments."""
        history = self._convert_input(messages).to_messages()
        return estimate_request(history, tools, CallConfig(self), self.get_num_tokens)

    def count_tokens(
        self, messages: LanguageModelInput, tools: Sequence[Any] | None = None, **kwargs: Any
    ) -> int:
        """Ask the service for the exact input tokens of the request that `invoke` would send.

        Attachments are uploaded, as they would be for the call.
        """
        call, clients = self._prepare_input(messages, {**kwargs, "tools": tools})
        return drivers.run(call.count_tokens(), clients)

    async def acount_tokens(
        self, messages: LanguageModelInput, tools: Sequence[Any] | None = None, **kwargs: Any
    ) -> int:
        """The async form of `count_tokens`."""
        call, clients = self._prepare_input(messages, {**kwargs, "tools": tools})
        return await drivers.arun(call.count_tokens(), clients)

    def list_models(self) -> list[ModelInfo]:
        """Return the models that the endpoint serves. Aliases are not among them."""
        return drivers.run(service.list_models(CallConfig(self)), self._clients(self))

    async def alist_models(self) -> list[ModelInfo]:
        """The async form of `list_models`."""
        return await drivers.arun(service.list_models(CallConfig(self)), self._clients(self))

    def get_balance(self) -> Balance:
        """Return what is left in the account."""
        return drivers.run(service.get_balance(CallConfig(self)), self._clients(self))

    async def aget_balance(self) -> Balance:
        """The async form of `get_balance`."""
        return await drivers.arun(service.get_balance(CallConfig(self)), self._clients(self))

    def close(self) -> None:
        """Close the connections of sync calls. The model stays usable."""
        self._pool.close()

    async def aclose(self) -> None:
        """Close the connections of sync calls and of this event loop. The model stays usable."""
        await self._pool.aclose()

    @_with_stored_signature
    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call, clients = self._prepare(messages, stop, kwargs)
        message = drivers.run(call.generate(), clients)
        return _as_result(message)

    @_with_stored_signature
    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call, clients = self._prepare(messages, stop, kwargs)
        message = await drivers.arun(call.generate(), clients)
        return _as_result(message)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        call, clients = self._prepare(messages, stop, kwargs)
        return drivers.stream(call.stream(is_live=self._may_stream(kwargs)), clients)

    def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call, clients = self._prepare(messages, stop, kwargs)
        return drivers.astream(call.stream(is_live=self._may_stream(kwargs)), clients)

    def _may_stream(self, kwargs: dict[str, Any]) -> bool:
        """LangChain's events v3 ask for chunks even when streaming is disabled."""
        if self.disable_streaming == "tool_calling":
            return not kwargs.get("tools")
        return not self.disable_streaming

    def _prepare(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> tuple[PreparedCall, Clients]:
        if self.require_finish_signal is False:  # LangChain's own field, which a dump may hold
            raise refusal("require_finish_signal")
        config = self._config(stop, kwargs)
        check = kwargs.get(answer_check.ARGUMENT)
        call = PreparedCall(config, messages, check, as_blocks=self.output_version == "v1")
        return call, self._clients(call.config.settings)

    def _prepare_input(
        self, model_input: LanguageModelInput, kwargs: dict[str, Any]
    ) -> tuple[PreparedCall, Clients]:
        messages = self._convert_input(model_input).to_messages()
        return self._prepare(messages, kwargs.get("stop"), kwargs)

    def _config(self, stop: list[str] | None, kwargs: dict[str, Any]) -> CallConfig:
        return self._configs.resolve(self, {**kwargs, "stop": stop})

    def _with_arguments(self, arguments: Mapping[str, Any]) -> Self:
        """Return a copy that has a call's settings as its own, and its `system`."""
        if read_arguments(arguments).values.keys().isdisjoint({*Settings.model_fields, "system"}):
            return self
        config = CallConfig(self, arguments)
        settings = dict(config.settings)
        if config.system:
            settings["extra_body"] = {**(settings["extra_body"] or {}), "system": config.system}
        return self.model_copy(update=settings)

    def _clients(self, settings: Settings) -> Clients:
        proxy = revealed(settings.proxy) if settings.proxy else None
        own = settings.http_client, settings.http_async_client
        return Clients(self._pool, *own, settings.http_backend, proxy)

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        """Read the input ourselves: LangChain refuses dicts with unknown roles or bad arguments."""
        remember_caller()
        import_for_first_call()
        if isinstance(model_input, list | tuple):
            messages = [to_message(item, position) for position, item in enumerate(model_input)]
        elif isinstance(model_input, ChatPromptValue):
            messages = model_input.to_messages()
        else:
            return super()._convert_input(model_input)
        return ChatPromptValue.model_construct(messages=wrap_nonstandard_blocks(messages))

    @property
    def _llm_type(self) -> str:
        return "deepseek-messages"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        config = CallConfig(self)
        return traced_settings(config, thinking=thinks_at_first(config))

    def _get_invocation_params(
        self, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        sent = self._traced(stop, kwargs)
        return {"_type": self._llm_type, "stop": stop, **without_secrets(kwargs), **sent}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(**self._traced(stop, kwargs))
        params["ls_provider"] = PROVIDER
        return params

    def _traced(self, stop: list[str] | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            config = self._config(stop, kwargs)
        except InvalidRequestError:
            return {}  # the call will raise it, inside its trace
        sent = traced_settings(config, thinking=thinks_at_first(config))
        return {**sent, "stop": config.settings.stop}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        config = self._config(stop, kwargs)
        key = f"{self._llm_type}:{cache_key(config, self.output_version)}"
        check = kwargs.get(answer_check.ARGUMENT)
        return f"{key}:{check.cache_key}" if check else key

    def _resolve_model_profile(self) -> ModelProfile | None:
        try:
            return build_profile(CallConfig(self))
        except InvalidRequestError:
            return None  # the first call will raise it

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @property
    def lc_secrets(self) -> dict[str, str]:
        return {"api_key": API_KEY_VARIABLE, "auth_token": API_KEY_VARIABLE}

    @property
    def lc_attributes(self) -> dict[str, Any]:
        policy = self.attachments.model_dump(exclude_defaults=True)
        own = {"attachments": policy, "extra_body": self.extra_body}
        return without_secrets({name: value for name, value in own.items() if value})

    def __repr_args__(self) -> Any:
        return hide_secrets(dict(super().__repr_args__())).items()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with these changes, and with a profile that describes it."""
        changes = dict(update or {})
        if "profile" in changes:
            changes |= read_arguments({"profile": changes["profile"]}, ["profile"]).values | changes
        copy = super().model_copy(update=changes, deep=deep)
        for cached in vars(copy).keys() - type(self).model_fields.keys() - changes.keys():
            del vars(copy)[cached]
        if changes and isinstance(copy.profile, DerivedProfile):
            copy.profile = copy._resolve_model_profile()
        return copy

    def __getstate__(self) -> dict[Any, Any]:
        return storable_state(super().__getstate__(), type(self))

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(restored_state(state, type(self)))
        stored, derived = self.profile, self._resolve_model_profile()
        # The first pickles hold the profile that was derived then, which had fewer keys.
        if stored is None or ("name" in stored and stored.items() <= (derived or {}).items()):
            self.profile = derived

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Copy all but the caller's HTTP clients, which cannot be copied and so are shared."""
        shared = {id(client): client for client in (self.http_client, self.http_async_client)}
        memo = {} if memo is None else memo
        memo.update(shared)
        return super().__deepcopy__(memo)


def _as_result(message: AIMessage) -> ChatResult:
    info = generation_info(message.response_metadata)
    return ChatResult(generations=[ChatGeneration(message=message, generation_info=info)])
