"""Images and documents: the policy for sending them, and a client for the Files API.

The model uploads attachments by itself, as its `AttachmentPolicy` says. Use `model.files`, which is
a `FilesClient`, only to manage stored files yourself.
"""

from ._files import FileInfo, FilePage, FilesClient
from ._policy import AttachmentPolicy

__all__ = ["AttachmentPolicy", "FileInfo", "FilePage", "FilesClient"]

# A pickle names a class by its module, and only this path is promised to stay.
for _public in (AttachmentPolicy, FileInfo, FilePage):
    _public.__module__ = __name__
