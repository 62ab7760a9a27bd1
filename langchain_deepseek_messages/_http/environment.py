"""What the environment says about proxies and certificates. Reading it can block."""

import os
import ssl
from functools import lru_cache

import httpx

# httpx has no public way to ask which proxy it would use. A test holds these to its Client.
from httpx._utils import URLPattern, get_environment_proxies

from ..errors import InvalidRequestError


def proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy that an httpx client would send this URL to."""
    # These errors never quote a proxy's URL: it may hold a password.
    try:
        mounts = {URLPattern(key): proxy for key, proxy in get_environment_proxies().items()}
    except (httpx.InvalidURL, ValueError):
        raise InvalidRequestError("NO_PROXY has an entry that is not a host or a URL.") from None
    proxy = next((mounts[pattern] for pattern in sorted(mounts) if pattern.matches(url)), None)
    try:
        is_valid = proxy is None or bool(httpx.Proxy(proxy).url.host)
    except (httpx.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        raise InvalidRequestError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an HTTP(S) or SOCKS5 URL."
        )
    return proxy


def ssl_context() -> ssl.SSLContext:
    return _ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _ssl_context(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()
    except OSError as cause:
        raise InvalidRequestError(
            f"The CA file in SSL_CERT_FILE cannot be read ({cause.strerror}). Correct or unset it."
        ) from cause
    if not (ca_file or ca_folder):
        context.load_default_certs()  # the system's own, beside certifi's
    return context
