"""The clients that are compared. Each imports its package only when it is built."""


def ours(url, **settings):
    from langchain_deepseek_messages import ChatDeepSeekMessages

    return ChatDeepSeekMessages(base_url=url, api_key="benchmark", **settings)


def ours_on_aiohttp(url):
    return ours(url, http_backend="aiohttp")


def ours_whole(url):
    return ours(url, reply_mode="whole")


def ours_whole_on_aiohttp(url):
    return ours(url, reply_mode="whole", http_backend="aiohttp")


def anthropic(url):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model="deepseek-flash", base_url=url, api_key="benchmark", max_tokens=8192)


def deepseek(url):
    from langchain_deepseek import ChatDeepSeek

    return ChatDeepSeek(model="deepseek-flash", base_url=url, api_key="benchmark")


def floor(url):
    from .floor import Floor

    kind, count = url.split("/")[-2:]
    return Floor(kind=kind, count=int(count))


PEERS = {"ChatAnthropic": anthropic, "ChatDeepSeek": deepseek}
CLIENTS = {"ours": ours, **PEERS, "floor": floor}
