"""Images and documents: the policy for sending them, and a client for the Files API."""

from ._client import FilesClient
from ._files import FileInfo, FilePage
from ._policy import AttachmentPolicy

__all__ = ["AttachmentPolicy", "FileInfo", "FilePage", "FilesClient"]

# A pickle names a class by its module, and only this path is promised to stay.
for _public in (AttachmentPolicy, FileInfo, FilePage):
    _public.__module__ = __name__
