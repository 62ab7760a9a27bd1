import base64
import io
import math
import struct
import subprocess
import sys
import threading
import zlib
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from PIL import Image, ImageFile, PngImagePlugin, features

from langchain_deepseek_messages.errors import AttachmentWarning, UnsupportedContentError
from langchain_deepseek_messages.testing import Emulator
from tests.support import b64, calling, image_block, picture, quietly, result, sent

PNG = picture()
DATA_URL = f"data:image/png;base64,{b64(PNG)}"
URL = "https://a.example/cat.png"
UNDOING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def source(block, **settings):
    return sent([HumanMessage([block])], **settings).body["messages"][0]["content"][0]["source"]


def uploaded(data, **policy):
    emulator = Emulator(["Seen."])
    emulator.chat_model(attachments=policy).invoke([HumanMessage([image_block(data)])])
    return emulator.files.uploads[0].data


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    "block",
    [
        image_block(PNG),
        {"type": "image", "base64": b64(PNG), "mime_type": "image/jpeg"},
        {**image_block(PNG), "base64": f"{b64(PNG)[:40]}\r\n{b64(PNG)[40:].rstrip('=')}\n"},
        {**image_block(PNG), "base64": b64(PNG).replace("+", "-").replace("/", "_")},
        {"type": "image", "url": DATA_URL},
        {"type": "image", "url": DATA_URL, "extras": {"url": URL}},
        {"type": "image", "source_type": "base64", "data": b64(PNG), "mime_type": "image/png"},
        {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": b64(PNG)},
        },
        {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}},
        {"type": "image_url", "image_url": DATA_URL},
        {"type": "input_image", "image_url": "DATA:image/png," + "".join(f"%{b:02x}" for b in PNG)},
        {"type": "file", "base64": b64(PNG), "mime_type": "IMAGE/PNG"},
        {"type": "file", "base64": b64(PNG), "mime_type": "application/octet-stream"},
        {"type": "file", "base64": b64(PNG), "filename": "scan.pdf"},
        {"type": "file", "base64": b64(PNG), "mime_type": "text/plain"},
        {"type": "file", "base64": b64(PNG), "mime_type": "application/pdf"},
        {"type": "image", "base64": b64(PNG)},
    ],
)
def test_every_spelling_gives_the_same_bytes(block):
    inline = {"type": "base64", "media_type": "image/png", "data": b64(PNG)}
    assert source(block, attachments={"upload": False}) == inline


def test_urls_and_the_callers_ids_are_passed_on():
    emulator = Emulator(["One", "Two"])
    file = emulator.files.add(PNG, "mine.png", mime_type="image/png")
    model = emulator.chat_model()
    model.invoke([HumanMessage([{"type": "image_url", "image_url": {"url": URL}}])])
    model.invoke([HumanMessage([{"type": "image", "file_id": file.id}])])

    by_url, by_id = emulator.requests
    assert by_url.body["messages"][0]["content"][0]["source"] == {"type": "url", "url": URL}
    assert by_id.body["messages"][0]["content"][0]["source"] == {"type": "file", "file_id": file.id}
    assert "anthropic-beta" not in by_url.headers
    assert emulator.files.requests == []


@pytest.mark.parametrize("tool_mode", ["native", "prompt"])
def test_an_image_in_a_tool_result_reaches_the_model(tool_mode):
    history = ["Go", calling("a"), result("a", ["A cat:", image_block(PNG)])]
    assert "A cat:\n\n<｜image｜>" in sent(history, tool_mode=tool_mode).prompt


def test_a_text_only_model_gets_stable_placeholders_for_older_images():
    history = [HumanMessage([image_block(PNG), {"type": "image", "url": URL}]), "Never mind"]
    with pytest.warns(AttachmentWarning, match="text only"):
        first, later = (sent(h, model="deepseek-v4-pro") for h in (history, [*history, "More"]))
    assert first.prompt.count("[Image omitted") == 2
    assert later.body["messages"][0]["content"][:3] == first.body["messages"][0]["content"]


def bomb(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("block", "problem"),
    [
        ({**image_block(PNG), "base64": "not base64!"}, "not valid base64"),
        (image_block(b"<svg/>"), "not JPEG, PNG.*Pillow cannot"),
        (image_block(picture(kind="EPS")), "not JPEG, PNG.*Pillow cannot"),
        (image_block(picture(kind="BMP")[:100]), "damaged BMP"),
        (image_block(PNG[:12]), "damaged"),
        (image_block(bomb(9000)), "too many pixels"),
        (image_block(bomb(100_000)), "too many pixels"),
        (image_block(PNG + bytes(2000)), "over the limit"),
        ({"type": "image", "url": "file:///etc/passwd"}, "HTTP"),
        ({"type": "image"}, "no base64"),
    ],
)
def test_a_bad_image_names_the_message_and_the_image(block, problem):
    history = ["Go", HumanMessage([image_block(PNG), block])]
    with pytest.raises(UnsupportedContentError, match=rf"messages\[1\], image 2.*{problem}"):
        sent(history, attachments={"max_source_bytes": 2000})


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_within_the_limits_is_left_alone(kind):
    assert uploaded(data := picture(kind=kind)) == data


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "JPEG2000", "PPM", "TGA"])
def test_other_formats_are_converted(kind):
    converted = opened(uploaded(picture(kind=kind)))
    assert (converted.format, converted.tobytes()) == ("PNG", opened(PNG).tobytes())


@pytest.mark.parametrize("kind", ["AVIF", "BMP", "JPEG2000", "TIFF"])
def test_a_file_with_no_label_is_an_image_by_its_bytes(kind):
    if kind == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    block = {"type": "file", "base64": b64(picture(9, 7, kind))}
    data = source(block, attachments={"upload": False})["data"]
    assert opened(base64.b64decode(data)).size == (9, 7)


def test_a_plugins_format_is_converted_once_it_is_registered(monkeypatch):
    header = b"\0\0\0\x18ftypheic"

    class Plugin(ImageFile.ImageFile):
        format = "HEIF"

        def _open(self):
            self._size, self._mode = (3, 2), "L"
            self.tile = [ImageFile._Tile("raw", (0, 0, 3, 2), len(header), ("L", 0, 1))]

    with pytest.raises(UnsupportedContentError, match="pillow-heif"):
        uploaded(header + bytes(6))
    monkeypatch.setattr(Image, "ID", [*Image.ID, "HEIF"])
    monkeypatch.setitem(Image.OPEN, "HEIF", (Plugin, lambda start: start.startswith(header)))
    converted = opened(uploaded(header + bytes(6)))
    assert (converted.format, converted.size) == ("JPEG", (3, 2))


def test_a_large_photo_is_turned_upright_and_scaled_the_same_way_each_time():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = picture(2000, 1000, "JPEG", mode="L", exif=exif)

    data = uploaded(photo)

    assert opened(data).size == (919, 1838)
    assert uploaded(photo, max_source_pixels=10**7) == data  # another policy, so not remembered


def test_long_sides_and_heavy_files():
    assert opened(uploaded(picture(5000, 1))).size == (4096, 1)
    assert len(uploaded(picture(90, 90, mode="RGBA"), max_image_bytes=20_000)) <= 20_000
    assert len(uploaded(picture(300, 300), max_image_bytes=5000)) <= 5000


@pytest.mark.parametrize(
    ("mode", "white"), [("I;16", 65535), ("I;16", 4095), ("I", 65535), ("F", 1)]
)
def test_deep_pixels_keep_their_brightness(mode, white):
    image = Image.new(mode, (2, 1))
    image.putpixel((1, 0), white)
    image.save(buffer := io.BytesIO(), "TIFF")
    assert opened(uploaded(buffer.getvalue())).convert("L").tobytes() == bytes([0, 255])


@pytest.mark.parametrize(
    "values",
    [
        (1e-9, 2e-9, 3e-9),
        (-30, -20, -10),
        (-1, 0, 1),
        (1000, 1000.25, 1000.5),
        (math.nan, 0.0, 0.5, 1.0),
        (math.nan, math.inf, -math.inf, -3e-7, -2e-7, -1e-7),
        (-3.4e38, -5, 0, 5),
    ],
)
def test_floats_of_any_range_are_visible(values):
    image = Image.frombytes("F", (len(values), 1), array("f", values).tobytes())
    shades = opened(uploaded(saved(image, "TIFF"))).convert("L").tobytes()
    assert list(shades[-3:]) == pytest.approx([0, 127, 255], abs=1)


@pytest.mark.parametrize(
    ("values", "shades"),
    [([-9999, *range(10)], 9), ([*range(10), 1e6], 9), ([math.nan, 1e-6], 2)],
)
def test_a_mark_for_no_data_hides_no_floats(values, shades):
    image = Image.frombytes("F", (len(values), 1), array("f", values).tobytes())
    assert len(set(opened(uploaded(saved(image, "TIFF"))).convert("L").tobytes())) == shades


@pytest.mark.parametrize(("value", "shade"), [(math.nan, 0), (-1, 0), (0, 0), (1, 255)])
def test_floats_that_are_all_the_same_give_a_blank_image(value, shade):
    blank = opened(uploaded(saved(Image.new("F", (2, 2), value), "TIFF")))
    assert set(blank.tobytes()) == {shade}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_small_image_arrives_upright(kind, orientation):
    upright = Image.new("L", (48, 32))
    upright.paste(255, (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright.transpose(UNDOING[orientation]) if orientation > 1 else upright
    data = saved(stored, kind, exif=exif)

    arrived = uploaded(data)

    assert opened(arrived).size == upright.size
    assert opened(arrived).convert("L").point(lambda v: v > 128).getbbox() == (0, 0, 16, 16)
    assert opened(arrived).getexif().get(0x0112, 1) == 1
    assert (arrived == data) == (orientation == 1 and kind != "TIFF")


def test_unreadable_exif_spoils_no_image():
    assert uploaded(data := picture(kind="WEBP", exif=b"Exif\0\0nonsense")) == data


@pytest.mark.parametrize("side", [8, 1400])
@pytest.mark.parametrize("extra", ["profile", "zTXt", "iTXt"])
def test_a_png_with_a_huge_profile_or_comment_is_sent(extra, side):
    huge, notes = "x" * 3_000_000, PngImagePlugin.PngInfo()
    if extra != "profile":
        (notes.add_text if extra == "zTXt" else notes.add_itxt)("Comment", huge, zip=True)
    image = Image.new("RGB", (side, side), "teal")
    profile = huge.encode() if extra == "profile" else None
    data = saved(image, "PNG", icc_profile=profile, pnginfo=notes)
    assert uploaded(data) == uploaded(saved(image, "PNG"))


def test_an_ordinary_profile_is_kept():
    assert uploaded(data := picture(icc_profile=b"x" * 500_000)) == data


def test_the_error_says_when_pillows_limit_is_the_lower_one():
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(UnsupportedContentError, match=rf"{2 * limit:,}.*Image.MAX_IMAGE_PIXELS"):
        uploaded(bomb(15_000), max_source_pixels=300_000_000)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_large_animation_is_cut_to_its_first_frame():
    frames = picture(kind="GIF", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    with pytest.warns(AttachmentWarning, match="image 1 is cut to its first frame"):
        assert opened(uploaded(frames, max_side=4)).size == (4, 4)


def test_a_photo_with_damaged_exif_is_still_turned_upright():
    # The orientation, and a resolution that is stored as text.
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011A, 2, 4, b"abc")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + tags + bytes(4)
    assert opened(uploaded(picture(20, 10, "JPEG", exif=exif), max_side=10)).size == (5, 10)


def test_without_pillow_bytes_go_as_they_are(monkeypatch):
    wide, bitmap = picture(5000, 1, seed=1), picture(kind="BMP", seed=1)
    cut = [picture(kind=kind)[:-20] for kind in ("PNG", "JPEG", "WEBP")]
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert uploaded(wide) == wide
    with pytest.raises(UnsupportedContentError, match="`images` extra"):
        uploaded(bitmap)
    for data in cut:
        with pytest.raises(UnsupportedContentError, match="damaged"):
            uploaded(data)
    count = Emulator([]).chat_model().get_num_tokens_from_messages
    assert count([HumanMessage([image_block(wide + b"new")])]) // 1024 == 1


@pytest.fixture
def decoding_threads(monkeypatch):
    """The thread of each time that an image is opened."""
    threads, open_image = [], Image.open

    def spy(*arguments, **options):
        threads.append(threading.current_thread())
        return open_image(*arguments, **options)

    monkeypatch.setattr(Image, "open", spy)
    return threads


async def test_an_image_is_processed_once_and_off_the_event_loop(decoding_threads):
    model = Emulator(lambda request: "Seen.").chat_model()
    for _ in range(3):
        await model.ainvoke([HumanMessage([image_block(picture(5000, 1, seed=2))])])
    assert len(decoding_threads) == 1
    assert decoding_threads[0] is not threading.current_thread()


def test_a_full_memory_forgets_the_least_recent_image(decoding_threads, monkeypatch):
    # The real bound takes 50,000 images to reach.
    monkeypatch.setattr("langchain_deepseek_messages._api._MAX_ATTACHMENTS", 2)
    model = Emulator(lambda request: "Seen.").chat_model()
    decoded = []
    for seed in (71, 72, 71, 73, 71, 72):
        model.invoke([HumanMessage([image_block(picture(seed=seed))])])
        decoded.append(len(decoding_threads))
    assert decoded == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize(
    ("kind", "side", "most_at_once"), [("PNG", 16, 1), ("PNG", 11, 2), ("PNG", 8, 4), ("BMP", 8, 1)]
)
def test_only_so_many_pixels_are_decoded_at_once(kind, side, most_at_once, monkeypatch):
    # The real bound takes 64 million pixels to reach. This makes it 256.
    monkeypatch.setattr("langchain_deepseek_messages._uploads.pillow._PIXELS_PER_SLOT", 16)
    entered, go_on, resize = threading.Semaphore(0), threading.Event(), Image.Image.resize

    def held_resize(*arguments):
        entered.release()
        go_on.wait()
        return resize(*arguments)

    monkeypatch.setattr(Image.Image, "resize", held_resize)
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(uploaded, picture(side, side, kind), max_side=4) for _ in range(6)]
        try:
            assert all(entered.acquire(timeout=30) for _ in range(most_at_once))
            assert not entered.acquire(timeout=0.1)
        finally:
            go_on.set()
    assert [opened(call.result()).size for call in calls] == [(4, 4)] * 6


def test_an_image_is_converted_after_the_main_thread_has_ended():
    program = """
import threading
from tests.uploads.test_images import opened, picture, uploaded

def work():
    threading.main_thread().join()
    print(opened(uploaded(picture(8, 8), max_side=4)).size)

uploaded(picture(9, 9), max_side=4)  # imports
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(4, 4)\n"


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_greenlets_share_the_image_threads_whenever_gevent_patches(is_imported_first):
    imports = """
import langchain_deepseek_messages._uploads.pillow
from tests.uploads.test_images import opened, picture, uploaded
"""
    patch = "from gevent import monkey, pool; monkey.patch_all(ssl=False)\n"
    work = """
convert = lambda seed: opened(uploaded(picture(kind="BMP", seed=seed), max_side=4)).size
print(pool.Pool(6).map(convert, range(6)))
"""
    program = (imports + patch if is_imported_first else patch + imports) + work
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert output == f"{[(4, 4)] * 6}\n"


def test_importing_the_package_imports_neither_pillow_nor_chardet():
    program = """
import sys
import langchain_deepseek_messages.middleware
print({"PIL", "chardet"} & sys.modules.keys())
"""
    # requests, which LangChain imports, would import chardet if it could.
    blocked = (
        "import sys; sys.modules['chardet'] = None; import requests; del sys.modules['chardet']"
    )
    assert subprocess.check_output([sys.executable, "-c", blocked + program]) == b"set()\n"


def test_a_lack_of_memory_is_not_called_damage_and_is_not_remembered(monkeypatch):
    def no_memory(*arguments):
        raise MemoryError

    model = Emulator(["Seen."]).chat_model()
    question = [HumanMessage([image_block(picture(kind="BMP"))])]
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "resize", no_memory)
        with pytest.raises(UnsupportedContentError, match="ran out of memory"):
            model.invoke(question)
    assert model.invoke(question).text == "Seen."


SIZE = len(PNG)
BASE64_SIZE = len(b64(PNG))


@pytest.mark.parametrize(
    "policy",
    [
        {"max_images": 4, "images_step": 3},
        {"max_bytes": 4 * SIZE, "bytes_step": 3 * SIZE},
        {"upload": False, "max_inline_bytes": 4 * BASE64_SIZE, "inline_step": 3 * BASE64_SIZE},
    ],
)
def test_the_oldest_images_become_placeholders_in_steps(policy):
    emulator, history = Emulator(lambda request: "Seen."), []
    model = emulator.chat_model(attachments=policy)
    for _ in range(8):
        history.append(HumanMessage([image_block(PNG)]))
        with quietly():
            history.append(model.invoke(history))

    omitted = [request.prompt.count("[Image omitted") for request in emulator.requests]
    assert omitted == [0, 0, 0, 0, 3, 3, 3, 6]
    assert 2 * 1024 < model.get_num_tokens_from_messages(history) < 3 * 1024
    with pytest.warns(AttachmentWarning, match=r"up to messages\[10\], image 1"):
        model.invoke(history)


def test_a_step_never_takes_the_newest_image():
    history = [HumanMessage([image_block(PNG)]), AIMessage("Seen.")] * 2
    with quietly():
        request = sent(history, attachments={"max_images": 1})
    assert request.prompt.count("<｜image｜>") == 1
