import asyncio

import pytest

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.testing import Emulator, Status


@pytest.fixture
def emulator():
    return Emulator([])


@pytest.fixture(params=["sync", "async"])
def call(request, emulator):
    files = emulator.chat_model().files

    def run(operation, *arguments, **options):
        if request.param == "sync":
            return getattr(files, operation)(*arguments, **options)
        return asyncio.run(getattr(files, f"a{operation}")(*arguments, **options))

    return run


def test_upload_list_retrieve_and_delete(call, emulator):
    a, b, c = (call("upload", b"\r\n\x00\xff", name, lifetime=3600) for name in ("a", "b", "天"))

    page = call("list", limit=2)
    assert (page.data, page.has_more) == ([c, b], True)
    assert call("list", after_id=b.id).data == [a]
    assert call("list", before_id=b.id).data == [c]
    assert (call("retrieve", c.id).filename, c.size_bytes) == ("天", 4)
    assert emulator.files.requests[0] == ("POST", "/anthropic/v1/files")
    call("delete", a.id)
    with pytest.raises(errors.NotFoundError):
        call("retrieve", a.id)


@pytest.mark.parametrize("body", [b"<html>", b"[]", b""])
@pytest.mark.parametrize(
    "operation", [("upload", b"x", "a"), ("list",), ("retrieve", "id"), ("delete", "id")]
)
def test_a_2xx_with_bad_json(call, emulator, operation, body):
    emulator.files.faults = [Status(201, body=body)]
    with pytest.raises(errors.InvalidResponseError, match=f"{operation[0]}.*201") as caught:
        call(*operation)
    assert (caught.value.code, caught.value.status_code) == ("INVALID_RESPONSE", 201)
    assert isinstance(caught.value.__cause__, ValueError)
    assert len(emulator.files.requests) == 1


def test_reads_are_retried_and_uploads_are_not(call, emulator):
    emulator.files.faults = [Status(503, headers={"retry-after": "0"})] * 2
    with pytest.raises(errors.ServerError):
        call("upload", b"x", "a")
    assert call("list").data == []


@pytest.mark.parametrize("file_id", ["..", "../messages", "a?b", ""])
def test_an_id_never_becomes_another_path(call, emulator, file_id):
    with pytest.raises(errors.InvalidRequestError):
        call("delete", file_id)
    assert emulator.files.requests == []
