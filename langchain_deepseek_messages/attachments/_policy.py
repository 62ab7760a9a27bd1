"""The figures and switches that govern attachments. Pickles from 0.1.0 name this module."""

from typing import Any, Literal, Self

from langchain_core.stores import BaseStore
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

MIB = 2**20


class AttachmentPolicy(BaseModel):
    """How images and documents are sent. Times are in seconds and sizes in bytes."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    upload: bool = True
    """False stores nothing at DeepSeek: images go inline, and PDF and Office files are refused."""
    store: BaseStore[str, bytes] | None = Field(default=None, exclude=True)
    """A `ByteStore` for upload records. The default is in memory, and shared by the process."""
    lifetime: int = Field(default=7 * 86_400, ge=3600, le=30 * 86_400)
    """How long DeepSeek is asked to keep an upload."""
    refresh_margin: NonNegativeInt = 3600
    """How long before the end of that lifetime to upload again; at most half of it."""
    image_timeout: PositiveFloat = 60
    """The deadline for uploading one image."""
    document_timeout: PositiveFloat = 300
    """The deadline for uploading and parsing one document."""
    document_purpose: Literal["text_recognition", "rich_layout_recognition"] = "text_recognition"
    """How PDF, Word and PowerPoint files are parsed. The rich kind keeps figures as images."""
    max_parallel_uploads: PositiveInt = 4
    """For one call."""
    quota_cleanup: NonNegativeInt = 100
    """How many of this package's oldest files to delete when the account's storage is full."""

    max_pixels: PositiveInt = 1300 * 1300
    """A larger image is scaled down or, if it is long and narrow, cut into slices."""
    max_side: PositiveInt = 4096
    """The same for an image with a longer side."""
    max_image_bytes: int = Field(default=2 * MIB, ge=4096)
    """A heavier image is re-encoded."""
    max_source_pixels: PositiveInt = 80_000_000
    """A larger image is refused without being decoded. Pillow has a limit of its own too."""
    max_source_bytes: PositiveInt = 64 * MIB
    """A heavier image is refused."""

    max_images: PositiveInt = 600
    """The most images in one request, counting each slice and page."""
    images_step: PositiveInt = 20
    """How many of the oldest are dropped at a time beyond that."""
    max_bytes: PositiveInt = 128 * MIB
    """The most image bytes that one request cites through Files."""
    bytes_step: PositiveInt = 64 * MIB
    """How many bytes of the oldest are dropped at a time beyond that."""
    max_inline_bytes: PositiveInt = 20 * MIB
    """The most base64 in a request whose images are inline."""
    inline_step: PositiveInt = 10 * MIB
    """How much base64 of the oldest is dropped at a time beyond that."""
    tokens_per_image: PositiveInt = 1024
    """What an image, a slice or a page counts for in the token estimate."""

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # it is frozen, and a store is there to be shared
