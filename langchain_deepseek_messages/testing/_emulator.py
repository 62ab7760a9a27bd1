"""The emulator itself: its routes and its script."""

import json
import re
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import httpx

from .._http.endpoint import OFFICIAL_BASE_URL
from .._wire.json import Json
from ..catalog import Catalog
from ..chat_models import ChatDeepSeekMessages
from ._cache import AnyPrefixCache, DocumentedCache
from ._events import generate
from ._extras import add_extras, as_one_message
from ._files import FilesRoutes, FileStore
from ._judge import CHARACTERS_PER_TOKEN, Verdict, judge
from ._outgoing import (
    Action,
    Outgoing,
    RejectedError,
    Slots,
    error_response,
    json_response,
    stall_actions,
)
from ._script import Cut, Line, OutputLimit, Request, Stall, Status, as_reply
from ._server import Server
from ._transport import Transport

_ROUTE = re.compile(
    r"/(?:(?P<messages>messages)(?P<count>/count_tokens)?|files(?:/(?P<file_id>[^/]+))?)$"
    r"|^/(?P<account>models|user/balance)$"
)
_TOO_MANY = (
    "Too many requests. Your current concurrency is {count}, which exceeds your concurrency limit "
    "of {limit} based on your remaining balance"
)


class Emulator:
    """Plays DeepSeek's Messages endpoint from a script. It is no model.

    Example:
        ```python
        emulator = Emulator([Reply(calls=[Call("get_time")]), "It is noon."])
        agent = create_agent(emulator.chat_model(), [get_time])
        ```

    Args:
        script: The replies and faults to give, in order, or a function from each request to one.
            A rejected request uses none.
        any_forces_call: DeepSeek documents `tool_choice: any` in two ways. False treats it as
            `auto`. True forces a call, and refuses it while thinking.
        context_window: In tokens, which here are four characters each.
        concurrency_limit: The most requests at once. One more gets DeepSeek's 429.
        cache: `"any_prefix"` hits on all that a prompt shares with an earlier one, which is more
            than the service does. `"documented"` follows DeepSeek's guide: use it to judge costs.
        cache_build_seconds: How long after a request has ended the documented cache can first
            hit on it, by `time.monotonic`.

    Attributes:
        requests: Every Messages request so far.
        concurrency_limit: As above. It can be changed at any time.
        balance: What `get_balance` reports, in dollars. Calls do not lower it.
        files: The account's Files store.
        transport: An httpx transport, for sync and async clients.
    """

    def __init__(
        self,
        script: Iterable[Line] | Callable[[Request], Line],
        *,
        any_forces_call: bool = False,
        context_window: int = 1_048_576,
        concurrency_limit: int | None = None,
        cache: Literal["any_prefix", "documented"] = "any_prefix",
        cache_build_seconds: float = 0,
    ) -> None:
        if cache not in ("any_prefix", "documented"):
            raise ValueError('cache must be "any_prefix" or "documented".')
        if cache_build_seconds and cache != "documented":
            raise ValueError('cache_build_seconds needs cache="documented".')
        self.requests: list[Request] = []
        self.files = FileStore()
        self.concurrency_limit = concurrency_limit
        self.balance = "100.00"
        self._slots = Slots()
        self.transport = Transport(self._respond)
        self._responder = script if callable(script) else self._next_line
        lines = [script] if isinstance(script, str) else script
        self._lines = iter([] if callable(lines) else lines)
        self._added: deque[Line] = deque()
        self._any_forces_call = any_forces_call
        self._context_window = context_window
        self._files = FilesRoutes(self.files)
        self._caches: dict[object, AnyPrefixCache | DocumentedCache] = defaultdict(
            partial(DocumentedCache, cache_build_seconds)
            if cache == "documented"
            else AnyPrefixCache
        )
        self._lock = threading.RLock()  # the collector may end an abandoned response at any point
        self._key = f"emulated-{uuid.uuid4().hex}"  # so that two emulators share no uploads

    @property
    def peak_concurrency(self) -> int:
        """The most Messages requests that have been in flight at once."""
        return self._slots.peak

    def add(self, *lines: Line) -> None:
        """Put more lines at the end of the script."""
        self._added += lines

    @property
    def unused_lines(self) -> list[Line]:
        """The lines from `add` that no request has used yet."""
        return list(self._added)

    def chat_model(self, **settings: Any) -> ChatDeepSeekMessages:
        """Return a model that takes itself to be at DeepSeek, but whose requests all end here."""
        defaults: dict[str, Any] = {
            "api_key": self._key,
            "base_url": OFFICIAL_BASE_URL,
            "http_client": httpx.Client(transport=self.transport),
            "http_async_client": httpx.AsyncClient(transport=self.transport),
        }
        return ChatDeepSeekMessages(**defaults | settings)

    def serve(self, port: int = 0) -> Server:
        """Start a loopback server, for other clients and other processes. It takes any key.

        Args:
            port: The port to listen on. 0 picks a free one.
        """
        return Server(self._respond, port)

    def _respond(self, http: httpx.Request) -> Outgoing:
        route = _ROUTE.search(http.url.path)
        if route is None or (route["account"] and http.method != "GET"):
            return Outgoing(404, [])
        if not (http.headers.get("x-api-key") or http.headers.get("authorization")):
            return error_response(Status(401, "Authentication Fails"))
        beta = "files-api-2025-04-14" in http.headers.get("anthropic-beta", "")
        try:
            if route["account"]:
                return _account_response(http, route["account"], self.balance)
            if route["count"]:
                verdict = judge(http.content, self._files, files_beta=beta, context_window=2**31)
                return json_response({"input_tokens": len(verdict.prompt) // CHARACTERS_PER_TOKEN})
            if route["messages"]:
                return self._message(http, beta=beta)
            return self._files.respond(http, route["file_id"], beta=beta)
        except RejectedError as rejection:
            return error_response(rejection.status)

    def _message(self, http: httpx.Request, *, beta: bool) -> Outgoing:
        request = Request({}, dict(http.headers), len(http.content))
        with suppress(ValueError):
            request.body = json.loads(http.content)
        self.requests.append(request)
        try:
            answer = partial(self._answer, request, http.content, beta=beta)
            return self._slots.serve(self.concurrency_limit, answer, _TOO_MANY)
        except RejectedError as rejection:
            request.rejection = str(rejection)
            raise

    def _answer(self, request: Request, content: bytes, *, beta: bool) -> Outgoing:
        verdict = judge(content, self._files, files_beta=beta, context_window=self._context_window)
        self._annotate(request, verdict)
        user_id = (request.body.get("metadata") or {}).get("user_id")
        with self._lock:
            cache = self._caches[verdict.is_pro, user_id]
            request.cached_characters = cache.cached_characters(request.prompt)
        line = self._responder(request)
        if isinstance(line, Status):
            return error_response(line)
        reply = as_reply(line)
        limit = line.characters if isinstance(line, OutputLimit) else None
        events, output = generate(reply, request, verdict, limit)
        outgoing = _deliver(add_extras(events, reply, request), line, stream=verdict.request.stream)

        def store() -> None:
            with self._lock:
                cache.store(request.prompt, output)

        if isinstance(cache, DocumentedCache):
            outgoing.endings.append(store)
        else:
            store()
        return outgoing

    def _next_line(self, request: Request) -> Line:
        with self._lock:
            line = next(self._lines, None)
            if line is None and self._added:
                line = self._added.popleft()
        return Status(400, "The emulator's script has no reply left") if line is None else line

    def _annotate(self, request: Request, verdict: Verdict) -> None:
        request.thinking = verdict.request.conversation.thinking_mode
        request.forced = verdict.request.parsing_options.starts_in_tool_calls
        if self._any_forces_call and (request.body.get("tool_choice") or {}).get("type") == "any":
            has_server_tool = len(request.tool_names) < len(request.body.get("tools") or ())
            if request.thinking and not has_server_tool:
                raise RejectedError("Thinking mode does not support this tool_choice")
            request.forced = not request.thinking
        request.prompt = verdict.prompt


def _deliver(events: list[Json], line: Line, *, stream: bool) -> Outgoing:
    if stream:
        frames: list[Action] = [
            f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            for event in events
        ]
        outgoing = Outgoing(200, frames, {"content-type": "text/event-stream; charset=utf-8"})
    else:
        outgoing = json_response(as_one_message(events))
    if isinstance(line, Cut):
        outgoing.actions[line.after if stream else 0 :] = [None]
    elif isinstance(line, Stall):
        keep_alive, after = (b": keep-alive\n\n", line.after) if stream else (b"\n", 0)
        outgoing.actions[after:after] = stall_actions(line, keep_alive)
    return outgoing


def _account_response(request: httpx.Request, route: str, balance: str) -> Outgoing:
    if not request.headers.get("authorization", "").startswith("Bearer "):
        raise RejectedError("Authentication Fails", 401)
    if route == "models":
        models = [_describe(name) for name in ("deepseek-flash", "deepseek-v4-pro")]
        return json_response({"object": "list", "data": models})
    amounts = {"total_balance": balance, "granted_balance": "0.00", "topped_up_balance": balance}
    infos = [{"currency": "USD", **amounts}]
    return json_response({"is_available": float(balance) > 0, "balance_infos": infos})


def _describe(name: str) -> Json:
    model = Catalog().resolve(name)
    return {
        "id": name,
        "object": "model",
        "owned_by": "deepseek",
        "context_window": model.context_window,
        "max_output_tokens": model.max_output_tokens,
        "input_modalities": ["text", "image"] if model.images else ["text"],
        "output_modalities": ["text"],
    }
