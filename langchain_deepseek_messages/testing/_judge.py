"""Has DeepSeek's code judge a request and render its prompt.

That code predates file ids, documents and the `deepseek_*` tools, so they are taken out first.
"""

import json
from dataclasses import dataclass
from typing import Any

import deepseek_recipe as recipe

from ._extended import check_extended_mode, is_extended, rewrite_reminders
from ._files import FilesRoutes
from ._outgoing import RejectedError, list_at, type_of

CHARACTERS_PER_TOKEN = 4

_FLASH, _PRO = recipe.ModelVersion.DeepseekV41Flash, recipe.ModelVersion.DeepseekV4Pro
_VERSIONS = {
    "deepseek-flash": _FLASH,
    "deepseek-v4-flash": _FLASH,
    "deepseek-v4-flash-vision-exp": _FLASH,
    "deepseek-v4-pro": _PRO,
}
_OPTIONS = recipe.ConversionOptions(
    reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject,
    messages_web_search=recipe.WebSearchBehavior.Drop,
).with_model_versions_by_name(_VERSIONS | {f"{name}[1m]": v for name, v in _VERSIONS.items()})


@dataclass(frozen=True)
class Verdict:
    request: recipe.ConversationRequest
    prompt: str
    max_tokens: int
    is_pro: bool


def judge(content: bytes, files: FilesRoutes, *, files_beta: bool, context_window: int) -> Verdict:
    try:
        body = json.loads(content)
        if is_extended(body):
            body.pop("stop_sequences", None)
        _Rewriter(files, files_beta=files_beta).rewrite(body)
        request = recipe.MessagesRequest(json.dumps(body)).convert(_OPTIONS)
        is_pro = request.model_version == _PRO
        thinking = request.conversation.thinking_mode
        check_extended_mode(json.loads(content), thinking=thinking, is_pro=is_pro)
        encoding = recipe.DeepseekV4Encoding() if is_pro else recipe.DeepseekV41Encoding()
        prompt = encoding.render_conversation(request.conversation).prompt
        max_tokens = request.resolve_max_tokens(len(prompt) // CHARACTERS_PER_TOKEN, context_window)
    except (recipe.ConversionError, ValueError) as error:
        error_body = getattr(error, "body", None)
        if error_body is None:
            problem = f"Failed to deserialize the JSON body into the target type: {error}"
            raise RejectedError(problem, 422) from None
        raise RejectedError(json.loads(error_body)["error"]["message"]) from None
    return Verdict(request, prompt, max_tokens, is_pro)


class _Rewriter:
    def __init__(self, files: FilesRoutes, *, files_beta: bool) -> None:
        self._files = files
        self._files_beta = files_beta
        self._stale_ids: list[str] = []

    def rewrite(self, body: Any) -> None:
        if tools := list_at(body, "tools"):
            tools[:] = [tool for tool in tools if not type_of(tool).startswith("deepseek_")]
        rewrite_reminders(list_at(body, "messages"))
        for message in list_at(body, "messages"):
            self._rewrite_content(message)
        if self._stale_ids:
            problem = "file_ids do not exist or are not created under your account"
            raise RejectedError(f"{problem}: {', '.join(self._stale_ids)}")

    def _rewrite_content(self, holder: Any) -> None:
        blocks = list_at(holder, "content")
        known = [block for block in blocks if type_of(block) != "web_fetch_tool_result"]
        blocks[:] = [self._block(block, type_of(holder)) for block in known]

    def _block(self, block: Any, holder_type: str) -> Any:
        match block:
            case {"type": "tool_result"}:
                self._rewrite_content(block)
            case {"type": "document"} if holder_type == "tool_result":
                return {"type": "text", "text": "[Unsupported Document]"}
            case {"type": "image" | "document" as kind, "source": {"file_id": str(file_id)}}:
                return self._stored(kind, file_id)
            case {"type": "document", "source": {"type": "text", "data": text}}:
                return {"type": "text", "text": text}
            case {"type": "document"}:
                raise RejectedError("A document's source must be a file id or text.")
        return block

    def _stored(self, kind: str, file_id: str) -> Any:
        if not self._files_beta:
            raise RejectedError("A message that cites a file needs the Files beta header.")
        block = self._files.as_block(kind, file_id)
        if block is None:
            self._stale_ids.append(file_id)
        return block
