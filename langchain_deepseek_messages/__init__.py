"""A LangChain chat model for DeepSeek's native Messages API."""

from ._provider import register_provider
from ._version import VERSION
from .chat_models import ChatDeepSeekMessages
from .errors import DeepSeekError, DeepSeekWarning

__all__ = ["ChatDeepSeekMessages", "DeepSeekError", "DeepSeekWarning", "register_provider"]
__version__ = VERSION
