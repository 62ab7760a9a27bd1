"""What the environment says about proxies and certificates. Reading it can block."""

import os
import re
import ssl
import urllib.request
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network

import httpx

from ..errors import InvalidRequestError


def proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy to send this URL to, if there is one."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    exemptions = proxies.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_exempts(entry, url) for entry in exemptions):
        return None
    return proxy_url(proxy, "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY")


def proxy_url(proxy: str, source: str) -> str:
    """Return a proxy as httpx takes it. `source` names it in an error, which hides its password."""
    # Desktops write `socks://`, and mean SOCKS5.
    proxy = re.sub("(?i)^socks:", "socks5:", proxy) if "://" in proxy else f"http://{proxy}"
    with suppress(httpx.InvalidURL, ValueError):
        if httpx.Proxy(proxy).url.host:
            return proxy
    raise InvalidRequestError(f"{source} is not an HTTP(S) or SOCKS5 URL.")


def _exempts(entry: str, url: httpx.URL) -> bool:
    """Match an entry of NO_PROXY: a network, or a host with perhaps a scheme and a port."""
    scheme, _, place = entry.rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    with suppress(ValueError):
        network = re.sub(r"\[(.*)\](?!:)", r"\1", place)  # `[::1]:80` is not the address `::1:80`
        return ip_address(url.host) in ip_network(network, strict=False)
    port = url.port or (443 if url.scheme == "https" else 80)
    host = place.rstrip("/").removesuffix(f":{port}").strip("[]")
    if host.lstrip("*") in ("", url.host):
        return True
    # A URL names one host, unless it has a wildcard. A bare name covers its subdomains.
    return (not scheme or host.startswith("*")) and url.host.endswith(f".{host.lstrip('*.')}")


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
