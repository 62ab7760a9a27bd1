import io
import zipfile

import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import UnsupportedContentError
from langchain_deepseek_messages.testing import Cut, Emulator, Stall, Status
from tests.support import b64, calling, result, sent, shape

PDF = b64(b"%PDF-1.4 a report")
PDF_BLOCK = {"type": "file", "base64": PDF, "mime_type": "application/pdf"}
TEXT = "Größe: 天气"


def file_block(data, mime_type, **fields):
    return {"type": "file", "base64": b64(data), "mime_type": mime_type, **fields}


def older_block(data, mime_type="text/plain"):
    return {"type": "file", "source_type": "base64", "data": b64(data), "mime_type": mime_type}


def office(folder):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{folder}/content.xml"), "")
    return b64(buffer.getvalue())


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text-plain", "text": TEXT, "mime_type": "text/plain", "title": "a.txt"},
        {"type": "text-plain", "base64": b64(TEXT.encode("utf-8-sig")), "title": "a.txt"},
        {"type": "file", "base64": b64(TEXT.encode()), "extras": {"filename": "a.txt"}},
        {"type": "document", "title": "a.txt", "source": {"type": "text", "data": TEXT}},
        {"type": "file", "source_type": "text", "text": TEXT, "metadata": {"filename": "a.txt"}},
        {**older_block(TEXT.encode()), "metadata": {"filename": "a.txt"}},
        {
            "type": "document",
            "title": "a.txt",
            "source": {"type": "content", "content": [{"text": TEXT}]},
        },
    ],
)
def test_text_goes_inline_and_labelled(block):
    for history in [HumanMessage([block])], ["Go", calling("a"), result("a", [block])]:
        prompt = sent(history, model="deepseek-v4-pro").prompt
        assert f"[Document: a.txt]\n{TEXT}\n[End of document]" in prompt


@pytest.mark.parametrize(
    ("block", "extension", "purpose"),
    [
        (PDF_BLOCK, "pdf", "text_recognition"),
        (
            {"type": "document", "source": {"type": "base64", "data": PDF}},
            "pdf",
            "text_recognition",
        ),
        (
            {
                "type": "file",
                "file": {
                    "filename": 'a"\r\n.pdf',
                    "file_data": f"data:application/pdf;base64,{PDF}",
                },
            },
            "pdf",
            "text_recognition",
        ),
        ({"type": "file", "base64": office("word")}, "docx", "text_recognition"),
        ({"type": "file", "base64": office("xl")}, "xlsx", "user_data"),
        ({"type": "file", "base64": office("xl"), "filename": "a.csv"}, "xlsx", "user_data"),
        ({"type": "file", "base64": PDF, "filename": "a.png"}, "pdf", "text_recognition"),
        (file_block(b"%PDF-1.4\n%\xe2\xe3\n1 0 obj", "text/plain"), "pdf", "text_recognition"),
        (file_block(b"\r\n%PDF-1.4", "", filename="a.pdf"), "pdf", "text_recognition"),
        (file_block(b"\xd0\xcf\x11\xe0", "application/vnd.ms-excel"), "xls", "user_data"),
        (file_block(bytes(60) + b"BOOKMOBI", "binary/octet-stream"), "mobi", "user_data"),
        (
            {"type": "file", "base64": "AAAA", "mime_type": "application/msword"},
            "doc",
            "text_recognition",
        ),
    ],
)
def test_other_files_are_uploaded_once(block, extension, purpose, invoke):
    emulator = Emulator(["One", "Two"])
    for _ in range(2):
        invoke(emulator.chat_model(), [HumanMessage([block])])

    (file,) = emulator.files.uploads
    assert (file.filename.rpartition(".")[2], file.purpose) == (extension, purpose)
    assert f"[The text of {file.filename}]" in emulator.requests[1].prompt


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text-plain", "text": TEXT, "title": "call.mp3"},
        *(
            {"type": "file", "file": {"filename": name, "file_data": b64(TEXT.encode() * 30)}}
            for name in ("main.go", "main.ts", "Dockerfile")
        ),
        {
            "type": "file",
            "base64": b64(TEXT.encode()),
            "mime_type": "application/vnd.ms-excel",
            "filename": "a.csv",
        },
    ],
)
def test_text_is_text_whatever_its_name(block):
    assert TEXT in sent([HumanMessage([block])]).prompt


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("城市,杭州", "gbk", "text/csv; charset=gbk"),
        ("朱镕基", "gbk", 'Text/CSV;header=present;Charset="GB2312"'),  # not in GB2312 itself
        ("5 €, 刘䶮", "gb18030", "text/csv; charset=gbk"),
        ("“5 €”", "cp1252", "text/plain; charset=iso-8859-1"),
        ("①東京", "cp932", "application/vnd.ms-excel; charset=shift_jis"),
        (TEXT, "utf-16-le", "text/csv; charset=utf-16"),
        (TEXT, "utf-16", "text/csv"),
        (TEXT, "utf-16", "application/vnd.ms-excel"),
        (f"\ufeff{TEXT}", "utf-16-be", "application/octet-stream"),
        (TEXT, "utf-8-sig", "text/csv; charset=gbk"),
        (TEXT, "utf-8", "text/csv; charset=utf8mb4"),
        (TEXT, "utf-8", "application/vnd.ms-excel"),
        (TEXT, "utf-8", "application/csv"),
    ],
)
def test_text_is_read_by_its_bom_or_its_declared_charset(text, encoding, label):
    data = text.encode(encoding)
    as_url = {"type": "file", "file": {"file_data": f"data:{label};base64,{b64(data)}"}}
    request = sent([HumanMessage([file_block(data, label), older_block(data, label), as_url])])
    expected = "[Document]\n{}\n[End of document]".format(text.lstrip("\ufeff"))
    assert [block["text"] for block in request.body["messages"][0]["content"]] == [expected] * 3


def test_an_uploaded_document_keeps_the_name_in_its_metadata():
    block = {**older_block(b"%PDF-1.4", "application/pdf"), "metadata": {"filename": "q3.pdf"}}
    assert sent([HumanMessage([block])]).body["messages"][0]["content"][0]["title"] == "q3.pdf"


def test_the_context_of_an_uploaded_document_is_kept():
    assert "[Context: Draft]" in sent([HumanMessage([{**PDF_BLOCK, "context": "Draft"}])]).prompt


def test_a_document_in_a_tool_result_reaches_the_model():
    request = sent(["Go", calling("a", "b"), result("a", [PDF_BLOCK]), result("b"), "Well?"])
    assert shape(request)[-1] == "user: tool_result tool_result document text"
    assert "[The text of" in request.prompt


@pytest.mark.parametrize(
    "fault", [Status(504), Status(400, "password-protected"), Cut(), Stall(seconds=5)]
)
def test_a_failed_upload_is_a_clear_error_and_is_not_retried(fault, invoke):
    emulator = Emulator([])
    emulator.files.faults = [fault]
    model = emulator.chat_model(attachments={"document_timeout": 0.1})

    with pytest.raises(DeepSeekError, match=r"messages\[0\], document 1 could not be") as caught:
        invoke(model, [HumanMessage([PDF_BLOCK])])

    assert not caught.value.is_retryable
    assert (len(emulator.files.requests), emulator.requests) == (1, [])


@pytest.mark.parametrize(
    ("blocks", "policy", "problem"),
    [
        ([{"type": "file", "url": "https://a.example/a.pdf"}], {}, "images only"),
        ([{"type": "file", "base64": "AAAA"}], {}, "mime_type"),
        ([{"type": "text-plain", "base64": b64(b"\xff")}], {}, "UTF-8"),
        ([file_block("城市".encode("gbk"), "text/csv; charset=utf-8")], {}, "cannot be decoded"),
        ([{"type": "file", "base64": "not base64!"}], {}, "not valid base64"),
        ([PDF_BLOCK] * 21, {}, "20 documents"),
        ([PDF_BLOCK], {"upload": False}, "turns off"),
    ],
)
def test_what_cannot_be_sent(blocks, policy, problem):
    with pytest.raises(UnsupportedContentError, match=problem):
        sent([HumanMessage(blocks)], attachments=policy)
