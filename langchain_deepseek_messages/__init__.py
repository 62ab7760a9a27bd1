"""A LangChain chat model for DeepSeek's native Messages API."""

from ._version import VERSION
from .chat_models import ChatDeepSeekMessages
from .errors import DeepSeekError, DeepSeekWarning

__all__ = ["ChatDeepSeekMessages", "DeepSeekError", "DeepSeekWarning"]
__version__ = VERSION
