"""Where requests go, and the credential that goes with them."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

import httpx
from pydantic_core import to_json

from .._support.forking import cached_property
from .._version import VERSION
from ..errors import AuthenticationError, InvalidRequestError, MissingCredentialError

API_KEY_VARIABLE = "DEEPSEEK_API_KEY"
BASE_URL_VARIABLE = "DEEPSEEK_MESSAGES_BASE_URL"
_OFFICIAL_HOST = "api.deepseek.com"
OFFICIAL_BASE_URL = f"https://{_OFFICIAL_HOST}/anthropic"
OFFICIAL_ROOT = f"{OFFICIAL_BASE_URL}/v1"

KEY_HEADERS = ("authorization", "x-api-key")

# Anthropic, OpenAI, OpenRouter, LangSmith, Google, Groq, xAI and Hugging Face.
_FOREIGN_KEYS = (
    *("sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-"),
    *("lsv2_", "AIza", "gsk_", "xai-", "hf_"),
)
_FILES_BETA = "files-api-2025-04-14"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie")
# Fewer, since a header such as Idempotency-Key must be hidden but names no account.
_CREDENTIAL_HEADER = re.compile(
    r"(?:authorization|cookie|secret|(?:api|access|subscription|tenant|virtual)-?key"
    r"|(?:api|access|auth|bearer)-?token)$"
)
_ECHOED_KEY_TAIL = re.compile(r"(?<!\*)\*{3,}+[\w-]+")


@lru_cache(maxsize=64)
def resolve_root(base_url: str) -> str:
    """Return the URL that `/messages` and `/files` are appended to."""
    # These errors never quote the URL: it may hold a password.
    try:
        url = httpx.URL(base_url.strip())
    except (httpx.InvalidURL, ValueError):
        raise InvalidRequestError("base_url is not a valid URL.") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InvalidRequestError(f"base_url must be an HTTP(S) URL, like {OFFICIAL_BASE_URL}.")
    if url.userinfo or "?" in base_url or "#" in base_url:
        raise InvalidRequestError("base_url must have no credentials, query or fragment.")
    path = re.sub("/v1/messages$", "/v1", url.raw_path.decode().rstrip("/"))
    root = str(url.copy_with(path=path if path.endswith("/v1") else f"{path}/v1"))
    if url.host == _OFFICIAL_HOST and path.removesuffix("/v1") != "/anthropic":
        raise InvalidRequestError(
            "base_url is not DeepSeek's Messages endpoint; it looks like the Chat Completions "
            f"one. Use {OFFICIAL_BASE_URL}, or leave base_url unset."
        )
    return root


def check_default_route() -> None:
    """Raise if the environment routes `ChatDeepSeek` away from DeepSeek, where we would go."""
    if api_base := os.environ.get("DEEPSEEK_API_BASE", "").strip():  # which beats the gateway
        variable = None if _is_at_deepseek(api_base) else "DEEPSEEK_API_BASE"
    else:
        gateway = os.environ.get("LANGSMITH_GATEWAY", "").strip().lower()
        variable = None if gateway in ("", "false", "0", "no") else "LANGSMITH_GATEWAY"
    if variable:
        raise InvalidRequestError(
            f"{variable} sends ChatDeepSeek's requests to another host, and this one would go "
            f"straight to DeepSeek. Set base_url or {BASE_URL_VARIABLE} to that host's Messages "
            f"route or, if you mean DeepSeek, to {OFFICIAL_BASE_URL}."
        )


def _is_at_deepseek(url: str) -> bool:
    try:
        return urlsplit(url).hostname == _OFFICIAL_HOST
    except ValueError:
        return False


@dataclass(frozen=True)
class Endpoint:
    """A root URL and the headers, credential included, of every request to it."""

    root: str
    headers: Mapping[str, str] = field(repr=False)

    @classmethod
    def create(
        cls, root: str, key: object, token: object, default_headers: Mapping[str, str]
    ) -> "Endpoint":
        headers = {
            "accept-encoding": "gzip",
            "anthropic-version": "2023-06-01",
            "user-agent": f"langchain-deepseek-messages/{VERSION}",
        }
        if key := _clean_key(key):
            headers["x-api-key"] = key
        if token := _clean_key(token):
            headers["authorization"] = f"Bearer {token.removeprefix('Bearer ')}"
        headers.update(_clean_header(*header) for header in default_headers.items())
        if not (headers.get("x-api-key") or headers.get("authorization")):
            raise MissingCredentialError(f"No API key: set {API_KEY_VARIABLE} or pass api_key.")
        if _is_at_deepseek(root):
            _refuse_foreign_key(headers)
        return cls(root, headers)

    def with_files(self) -> "Endpoint":
        """Add the header that Files requests need, and messages that cite a file."""
        betas = filter(None, [self.headers.get("anthropic-beta"), _FILES_BETA])
        return self.with_header("anthropic-beta", ",".join(betas))

    def with_header(self, name: str, value: str) -> "Endpoint":
        return Endpoint(self.root, {**self.headers, name: value})

    @cached_property
    def for_json(self) -> "Endpoint":
        return self.with_header("content-type", "application/json")

    @cached_property
    def account_id(self) -> str:
        """Names the account without revealing its credential. Stored upload records hold it."""
        return self._digest(_CREDENTIAL_HEADER)

    @property
    def former_account_id(self) -> str:
        """The name in the upload records of release 0.1.0."""
        return self._digest(_SECRET_HEADER)

    def _digest(self, header: re.Pattern[str]) -> str:
        return hashlib.sha256(to_json([self.root, *self._values(header)])).hexdigest()[:32]

    def _values(self, header: re.Pattern[str]) -> list[str]:
        return [
            value.removeprefix("Bearer ")
            for name, value in sorted(self.headers.items())
            if value and header.search(name)
        ]

    def redact(self, text: str) -> str:
        """Remove credentials from text that a server wrote."""
        for secret in self._values(_SECRET_HEADER):
            # A placeholder key such as "x" must not blank out that letter in every word.
            whole_word = r"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])" if len(secret) < 8 else "%s"
            text = re.sub(whole_word % re.escape(secret), "[redacted]", text)
        return _ECHOED_KEY_TAIL.sub("[redacted]", text)


def _refuse_foreign_key(headers: Mapping[str, str]) -> None:
    for name in KEY_HEADERS:
        key = headers.get(name, "").rpartition(" ")[2]  # after any scheme, such as Bearer
        if key.startswith(_FOREIGN_KEYS):
            raise AuthenticationError(
                "The API key is another provider's, so it is not sent to DeepSeek. Pass a DeepSeek "
                "key, or set base_url to the host that this key is for."
            )


def _clean_key(key: object) -> str:
    key = key.strip() if isinstance(key, str) else ""
    if not _is_header_text(key):
        raise AuthenticationError(
            "The API key holds a line break or a character outside ASCII. Copy it again."
        )
    return key


def _clean_header(name: str, value: str) -> tuple[str, str]:
    name, value = name.strip().lower(), value.strip()
    if not _HEADER_NAME.fullmatch(name):
        raise InvalidRequestError("default_headers has a name that HTTP does not allow.")
    if not _is_header_text(value):
        raise InvalidRequestError(f"default_headers[{name!r}] must be one line of ASCII.")
    return name, value


def _is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()
