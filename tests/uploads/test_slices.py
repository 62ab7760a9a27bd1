"""A long image arrives as slices, and a scan as its pages."""

import base64
import math
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from PIL import Image, TiffImagePlugin

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import AttachmentWarning, UnsupportedContentError
from langchain_deepseek_messages.testing import Emulator, Status
from tests.support import calling, image_block, picture, quietly, result, sent
from tests.uploads.test_images import opened, saved

SMALL = {"max_pixels": 100 * 100}


def parts(data, **policy):
    """Return the captions and the images that one file arrives as."""
    request = sent([HumanMessage([image_block(data)])], attachments={"upload": False, **policy})
    blocks = request.body["messages"][0]["content"]
    images = [base64.b64decode(block["source"]["data"]) for block in blocks if "source" in block]
    return [block["text"] for block in blocks if "text" in block], list(map(opened, images))


def ruler(breadth, length):
    """A tall image whose every row has its own number as its colour."""
    rows = b"".join(row.to_bytes(3) * breadth for row in range(length))
    return Image.frombytes("RGB", (breadth, length), rows)


def scan(count, size=(20, 30)):
    first, *rest = (Image.new("L", size, shade) for shade in range(count))
    return saved(first, "TIFF", save_all=True, append_images=rest, compression="tiff_lzw")


def tokens(data, **policy):
    count = ChatDeepSeekMessages(attachments=policy).get_num_tokens_from_messages
    return count([HumanMessage([image_block(data)])])


def test_a_long_screenshot_arrives_in_readable_slices():
    data = saved(Image.new("RGB", (1440, 9000), "white"), "PNG")
    estimate = tokens(data)

    captions, slices = parts(data)

    assert captions == [
        f"[Slice {number} of 7 of one tall image, from the top. Slices overlap slightly.]"
        for number in range(1, 8)
    ]
    assert all(each.width >= 1300 and math.prod(each.size) <= 1300**2 for each in slices)
    assert estimate // 1024 == 7


@pytest.mark.parametrize("length", [251, 300, 397, 1000, 2800])
@pytest.mark.parametrize("is_wide", [False, True])
def test_slices_overlap_and_hold_every_row_in_order(length, is_wide):
    turn = Image.Transpose.TRANSPOSE
    image = ruler(80, length)
    captions, slices = parts(saved(image.transpose(turn) if is_wide else image, "PNG"), **SMALL)

    covered = 0
    for each in slices:
        upright = each.transpose(turn) if is_wide else each
        top = int.from_bytes(upright.getpixel((0, 0)))
        assert top == covered == 0 or 0 < covered - top < 10
        covered = top + upright.height
        assert upright.tobytes() == image.crop((0, top, 80, covered)).tobytes()
    assert covered == length
    assert all(("from the left" in caption) == is_wide for caption in captions)


@pytest.mark.parametrize("size", [(1170, 2532), (3440, 1440), (800, 2400)])
def test_an_image_that_stays_readable_stays_whole(size):
    captions, images = parts(saved(Image.new("L", size), "PNG"))
    assert (captions, len(images)) == ([], 1)


def test_a_long_image_is_turned_before_it_is_cut():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = ruler(80, 400)
    lying = saved(image.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)
    captions, slices = parts(lying, **SMALL)
    assert (captions, slices) == parts(saved(image, "PNG"), **SMALL)


def test_every_page_of_a_scan_arrives():
    data = scan(5)
    assert tokens(data) // 1024 == 5
    captions, pages = parts(data)
    assert captions == [f"[Page {number} of 5]" for number in range(1, 6)]
    assert [page.getpixel((0, 0)) for page in pages] == [(shade,) * 3 for shade in range(5)]


def test_pages_may_differ_and_a_preview_is_no_page(tmp_path):
    frames = [
        (Image.new("RGB", (4, 4)), {254: 1}),
        (Image.new("1", (30, 20)), {274: 6}),
        (Image.new("P", (80, 280)), {}),
        (Image.new("F", (9, 9)), {}),
    ]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "scan.tif", new=True) as file:
        for image, tags in frames:
            image.save(file, "TIFF", tiffinfo=tags)
            file.newFrame()

    captions, images = parts((tmp_path / "scan.tif").read_bytes(), **SMALL)

    numbers = ["".join(re.findall(r"(\d) of", caption)[:2]) for caption in captions]
    assert numbers == ["1", "21", "22", "23", "3"]
    assert (images[0].size, images[-1].size) == ((20, 30), (9, 9))


def test_a_file_with_only_a_preview_is_that_image():
    assert parts(picture(kind="TIFF", tiffinfo={254: 1}))[1][0].size == (8, 8)


@pytest.mark.parametrize(
    ("data", "policy", "problem"),
    [
        (saved(Image.new("1", (1440, 45_000)), "PNG"), {}, "too long to read in 30 slices"),
        (scan(101), {}, "over 100 pages"),
        (scan(5), {"max_images": 4}, "max_images, 4"),
        (scan(5), {"max_bytes": 300}, "max_bytes, 300"),
        (scan(5)[:-150], {}, "damaged TIFF"),
    ],
    ids=["slices", "pages", "count", "bytes", "cut"],
)
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_a_file_is_sent_whole_or_not_at_all(data, policy, problem):
    block = {**image_block(data), "filename": "scan.tif"}
    with pytest.raises(UnsupportedContentError, match=rf"image 1 \('scan.tif'\) .*{problem}"):
        sent([HumanMessage([block])], attachments=policy)
    with quietly():
        assert "<｜image｜>" not in sent([HumanMessage([block]), "On"], attachments=policy).prompt


def test_pages_that_are_too_large_together_are_refused(monkeypatch):
    monkeypatch.setattr(
        "langchain_deepseek_messages._uploads.pillow._MAX_PIXELS_OF_ALL_PAGES", 2000
    )
    with pytest.raises(UnsupportedContentError, match="2,000 pixels in all"):
        parts(scan(4), max_source_pixels=1000)


@pytest.mark.parametrize("tool_mode", ["native", "prompt"])
def test_pages_are_uploaded_once_and_later_turns_hit_the_cache(tool_mode, invoke):
    emulator = Emulator(lambda request: "Seen.")
    model = emulator.chat_model(tool_mode=tool_mode)
    history = [
        HumanMessage([image_block(scan(3))]),
        calling("a"),
        result("a", [image_block(scan(4))]),
    ]

    invoke(model, history)
    invoke(model, [*history, AIMessage("Seen."), "On"])

    first, later = emulator.requests
    assert first.prompt.count("<｜image｜>") == 7
    assert str(later.body["messages"]).startswith(str(first.body["messages"])[:-1])
    assert len(emulator.files.uploads) == 4


def test_pages_and_slices_are_made_again_with_the_same_bytes():
    emulator = Emulator(lambda request: "Seen.")
    model = emulator.chat_model(attachments={**SMALL, "max_parallel_uploads": 1})
    history = [HumanMessage([image_block(scan(3)), image_block(saved(ruler(80, 280), "PNG"))])]
    model.invoke(history)
    emulator.files.stored.clear()

    model.invoke(history)

    uploads = [file.data for file in emulator.files.uploads]
    assert (len(uploads), uploads[:6]) == (12, uploads[6:])


def test_an_error_that_names_a_page_costs_only_its_file():
    emulator = Emulator([Status(400, "messages[0].image[2]: unsupported image"), "Seen."])
    history = [HumanMessage([image_block(scan(3)), image_block(picture())]), "On"]
    with pytest.warns(AttachmentWarning, match="image 1 was refused"):
        emulator.chat_model().invoke(history)
    assert emulator.requests[-1].prompt.count("<｜image｜>") == 1
