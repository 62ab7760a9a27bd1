"""Images and documents: the policy for sending them, and a client for the Files API."""

from ._client import FilesClient
from ._files import FileInfo, FilePage
from ._policy import AttachmentPolicy

__all__ = ["AttachmentPolicy", "FileInfo", "FilePage", "FilesClient"]
