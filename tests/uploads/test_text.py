"""Text is text, whatever its label and its encoding."""

# ruff: noqa: RUF001

import random

import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages.errors import UnsupportedContentError
from tests.support import b64, sent

WESTERN = "name,city,price\r\nRenée,Besançon,5 €\r\nJürgen Müller,Köln,7 €\r\nJosé,España,9 €\r\n"
CHINESE = "姓名,城市,状态\r\n张伟,杭州,已发货\r\n王芳,北京,待付款\r\n李娜,上海,已完成\r\n"
RUSSIAN = "Ночной поезд снова опоздал, поэтому мы ждали в маленьком кафе у вокзала.\n"
JAPANESE = "名前,都市,状態\r\n田中,東京,発送済み\r\n佐藤,大阪,ノートを注文\r\n"


def arrived(data, label="text/csv", kind="file"):
    """Return the heading and the text that the model gets."""
    block = {"type": kind, "base64": b64(data), "mime_type": label, "filename": "a"}
    (part,) = sent([HumanMessage([block])]).body["messages"][0]["content"]
    heading, _, text = part["text"].removesuffix("\n[End of document]").partition("\n")
    return heading, text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("message/rfc822", "From: ann@example.com\r\nSubject: Größe\r\n\r\nHello"),
        ("video/mp2t", "export const size: number = 1;"),
        ("video/vnd.dlna.mpeg-tts", "GET: string;"),
        ("application/x-php", "<?php echo 1;"),
        ("application/x-subrip", "1\n00:00:01,000 --> 00:00:02,000\n你好"),
        ("audio/x-mpegurl", "#EXTM3U\nsong.mp3"),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "a,b\n1,2"),
    ],
)
def test_the_bytes_decide(label, text, encoding):
    assert arrived(text.encode(encoding), label) == ("[Document: a]", text)


@pytest.mark.parametrize(
    ("data", "label", "name"),
    [
        (b"\r\n%PDF-1.7", "application/x-pdf", "a.pdf"),
        (b"\xef\xbb\xbf%PDF-1.7", "application/force-download", "a"),
        (rb"{\rtf1 Hello}", "application/rtf", "a.doc"),
    ],
)
def test_a_document_that_starts_like_text_is_uploaded(data, label, name):
    block = {"type": "file", "base64": b64(data), "mime_type": label, "filename": name}
    assert sent([HumanMessage([block])]).body["messages"][0]["content"][0]["type"] == "document"


def test_an_empty_video_is_no_text():
    with pytest.raises(UnsupportedContentError):
        arrived(b"", "video/mp4")


def test_typescript_in_a_video_block_is_text():
    assert arrived(b"let a = 1;", "video/mp2t", "video") == ("[Document: a]", "let a = 1;")


@pytest.mark.parametrize("kind", ["file", "video"])
@pytest.mark.parametrize(
    "packet",
    [
        b"G\x40\x00\x10\x00\x00\xb0\x0d" + b"\xff" * 180,
        b"G\x1f\xff\x10" + b"\xff" * 184,
        b"G\x41\x01\x10" + bytes(random.Random(0).choices(range(1, 256), k=184)),
    ],
    ids=["table", "padding", "payload"],
)
def test_a_real_video_with_that_label_is_refused(packet, kind):
    with pytest.raises(UnsupportedContentError, match=r"\('a'\): DeepSeek cannot read audio or"):
        arrived(packet * 20, "video/mp2t", kind)


@pytest.mark.parametrize("label", ["text/csv", "application/vnd.ms-excel", "message/rfc822"])
@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        (WESTERN, "cp1252", "Windows-1252"),
        (CHINESE, "gbk", "GB18030"),
        (RUSSIAN, "cp1251", "Windows-1251"),
        (JAPANESE, "cp932", "CP932"),
        (CHINESE, "utf-32", "UTF-32"),
    ],
)
def test_an_undeclared_encoding_is_guessed_and_named(text, encoding, name, label):
    heading = f"[Document: a (encoding guessed: {name})]"
    assert arrived(text.encode(encoding), label) == (heading, text)


def test_utf_16_needs_no_bom():
    assert arrived(b"a\0,\0b\0\n\0" * 9)[1] == "a,b\n" * 9


def test_a_zero_in_utf_16_causes_no_guess():
    assert arrived("a\0b".encode("utf-16")) == ("[Document: a]", "a\0b")


def test_the_guess_reads_the_whole_file():
    text = "Ann Smith,London,paid\r\n" * 20_000 + "Renée Müller,Köln,paid"
    assert arrived(text.encode("cp1252"))[1] == text


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2",
        "\x1b[31mERROR\x1b[0m at start\n" * 20,
        "a log\0\0\0 with a hole",
        "a long log with one zero in it " * 9 + "\0",
        "GIF89a 是一种图片格式" * 9,
        "%PDF- is how they start",
    ],
)
def test_utf_8_is_never_guessed_at(text):
    assert arrived(text.encode(), "text/plain") == ("[Document: a]", text)


@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\x92"])
@pytest.mark.parametrize("text", [CHINESE, RUSSIAN, "\ufeff" + WESTERN])
def test_utf_8_with_a_stray_byte_is_refused_and_not_garbled(text, stray):
    with pytest.raises(UnsupportedContentError, match=r"\('a'\) cannot be decoded"):
        arrived(text.encode() * 10 + stray + text.encode() * 10)
