"""The pages that DeepSeek parses are counted, reserved and charged."""

import asyncio
import io
import logging
import time
import zipfile

import httpx
import pytest
from langchain_core.messages import HumanMessage
from pypdf import PdfWriter

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import SpendLimitError
from langchain_deepseek_messages.spend import SpendStore, track_spend
from langchain_deepseek_messages.testing import Cut, Emulator, Reply, Stall, Status
from tests.admission.service import failures
from tests.support import HELLO, b64, image_block, mocked, picture, sse, streamed

PAGE = 0.225 / 1000
PARSED = {"purpose": "text_recognition"}

pytestmark = pytest.mark.filterwarnings("ignore:Calls are waiting for the budget")


def pdf(pages, title="", password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(595, 842)
    writer.add_metadata({"/Title": str(title)})
    if password:
        writer.encrypt(password)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def word(paragraphs, mark=""):
    paragraph = f"<w:p><w:r><w:t>{'word ' * 100}</w:t></w:r></w:p>"
    return zipped({"word/document.xml": paragraph * paragraphs, "mark": str(mark)})


def about(*documents):
    blocks = [{"type": "file", "base64": b64(data)} for data in documents]
    return [HumanMessage(["Sum it up.", *blocks])]


def reading(input_tokens=100):
    reply = Reply("Hi", usage={"input_tokens": input_tokens})
    return Emulator(lambda request: Stall(reply, seconds=1))


@pytest.fixture
def emulator():
    return Emulator(lambda request: "Hi")


def test_the_fee_is_in_the_cost_the_total_and_the_log_and_is_paid_once(emulator, invoke, caplog):
    caplog.set_level(logging.INFO, "langchain_deepseek_messages")
    model, question = emulator.chat_model(), about(pdf(7), pdf(3))
    with track_spend(limit=1) as spend:
        first, second = (invoke(model, question).response_metadata["cost"] for _ in range(2))
    assert (first["parsing"], second["parsing"]) == (pytest.approx(10 * PAGE), 0)
    parts = ("input", "cache_read", "output", "parsing")
    assert first["total"] == pytest.approx(sum(map(first.get, parts)))
    assert spend.total == pytest.approx(first["total"] + second["total"])
    assert spend.by_model["deepseek-flash"].requests == 2
    records = [record for record in caplog.records if hasattr(record, "deepseek_cost")]
    assert sorted(record.deepseek_pages for record in records) == [0, 0, 3, 7]
    assert sum(record.deepseek_cost for record in records) == pytest.approx(spend.total)


def test_yuan_have_the_ratio_of_the_token_prices(emulator):
    cost = emulator.chat_model(currency="CNY").invoke(about(pdf(10))).response_metadata["cost"]
    assert cost["parsing"] == pytest.approx(10 * PAGE * 2 / 0.30)


def test_a_model_with_no_prices_has_no_fee(emulator):
    with track_spend() as spend:
        emulator.chat_model(base_url="http://127.0.0.1").invoke(about(pdf(10)))
    assert spend.by_model["deepseek-flash"].cost is None


SLIDES = {f"ppt/slides/{name}": "" for name in ("slide1.xml", "slide2.xml", "_rels/slide1.xml")}
FILES = {
    "PDF": (pdf(12), 12),
    "PDF after junk": (b"\xef\xbb\xbf\n" + pdf(12), 12),
    "locked PDF": (pdf(12, password="secret"), 1),
    "damaged PDF": (b"%PDF-1.7" + bytes(90_000), 5),
    "Word": (word(40), 10),
    "Word with only a picture": (word(0), 1),
    "PowerPoint": (zipped(SLIDES), 2),
    "old Office": (b"\xd0\xcf\x11\xe0" + bytes(50_000), 3),
    "more than DeepSeek takes": (word(5000), 1000),
    "image": (picture(200, 200), 1),
}


@pytest.mark.parametrize("kind", FILES)
def test_pages_are_counted_or_estimated(kind, emulator):
    data, pages = FILES[kind]
    with track_spend() as spend:
        emulator.chat_model().files.upload(data, "a", **PARSED)
    assert spend.total == pytest.approx(pages * PAGE)


def test_a_damaged_pdf_prints_nothing(emulator, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("pypdf"), "propagate", False)  # as with no logging set up
    monkeypatch.setattr(logging.getLogger("pypdf"), "handlers", [])
    emulator.chat_model().invoke(about(b"%PDF-1.7"))
    assert capsys.readouterr().err == ""


def test_what_is_not_parsed_is_free(emulator):
    model = emulator.chat_model()
    with track_spend(limit=0) as spend:
        model.files.upload(picture(), "a.png")
        model.count_tokens(about(zipped({"xl/workbook.xml": ""})))
    assert (spend.total, len(emulator.files.uploads)) == (0, 2)


@pytest.mark.parametrize(
    ("fault", "pages"),
    [(Cut(), 5), (Stall(seconds=5), 5), (Status(504), 0), (Status(400, "password-protected"), 0)],
    ids=["dropped", "timed out", "504", "400"],
)
def test_a_failed_upload_is_billed_unless_it_is_answered_with_an_error(
    fault, pages, emulator, invoke
):
    emulator.files.faults = [fault]
    model = emulator.chat_model(attachments={"document_timeout": 0.2})
    with track_spend() as spend, pytest.raises(DeepSeekError):
        invoke(model, about(pdf(5)))
    assert spend.total == pytest.approx(pages * PAGE)


async def test_a_cancelled_upload_is_billed_at_once_and_once(emulator, clock):
    emulator.files.faults = [Stall(seconds=60)]
    with track_spend() as spend, pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await emulator.chat_model().ainvoke(about(pdf(5)))
    at_once = spend.total
    await asyncio.sleep(100)
    assert at_once == spend.total == pytest.approx(5 * PAGE)


async def test_calls_that_share_an_upload_pay_for_it_once(emulator, clock):
    emulator.files.faults = [Stall(seconds=10)]
    replies = await emulator.chat_model().abatch([about(pdf(5))] * 4)
    fees = [reply.response_metadata["cost"]["parsing"] for reply in replies]
    assert sum(fees) == pytest.approx(5 * PAGE)


@pytest.mark.parametrize("status", [None, 500, 502, 503])
async def test_a_batch_of_documents_waits_out_an_outage_and_pays_once(status, clock):
    back_at = time.monotonic() + 50

    def respond(request):
        if time.monotonic() < back_at and status is None:
            raise httpx.ConnectError("The host is down.")
        if time.monotonic() < back_at:
            return httpx.Response(status)
        is_upload = request.url.path.endswith("/files")
        return httpx.Response(200, json={"id": "a"}) if is_upload else streamed([sse(HELLO)])

    model = mocked(respond, api_key=f"outage-{status}", max_retries=2, timeout=2)
    with track_spend(limit=0.5):
        replies = await model.abatch([about(pdf(2, number)) for number in range(20)])
    assert {reply.response_metadata["cost"]["parsing"] for reply in replies} == {2 * PAGE}


@pytest.mark.parametrize("limit", [0.01, 0.1])
async def test_a_batch_spends_its_budget_on_answers_and_not_only_on_uploads(limit, clock):
    emulator = reading()
    questions = [about(pdf(10, number)) for number in range(100)]
    with track_spend(limit) as spend:
        model = emulator.chat_model(max_tokens=100)
        results = await model.abatch(questions, return_exceptions=True)
    assert {type(failure) for failure in failures(results)} == {SpendLimitError}
    assert limit <= spend.total < limit + results[0].response_metadata["cost"]["total"]
    assert len(emulator.files.uploads) == len(emulator.requests)


@pytest.mark.parametrize(
    "document",
    [
        lambda number: pdf(30, number),
        lambda number: word(1, number),
        lambda number: zipped({"xl/workbook.xml": str(number)}),
    ],
    ids=["PDF", "Word", "Excel"],
)
async def test_the_text_of_documents_does_not_carry_a_batch_past_its_limit(document, clock):
    model = reading(120_000).chat_model(max_tokens=1000)
    with track_spend(limit=0.5) as spend:
        questions = [about(document(number)) for number in range(40)]
        results = await model.abatch(questions, return_exceptions=True)
    assert 0.5 <= spend.total < 0.5 + results[0].response_metadata["cost"]["total"]


async def test_nor_does_that_of_a_stored_file(clock):
    emulator = reading(120_000)
    block = {"type": "file", "file_id": emulator.files.add(b"", "a.pdf", **PARSED).id}
    with track_spend(limit=0.5) as spend:
        model = emulator.chat_model(max_tokens=1000)
        results = await model.abatch([[HumanMessage([block])]] * 40, return_exceptions=True)
    assert 0.5 <= spend.total < 0.5 + results[0].response_metadata["cost"]["total"]


async def test_short_pdfs_still_run_side_by_side(clock):
    emulator = reading()
    with track_spend(limit=0.5):
        model = emulator.chat_model(max_tokens=1000)
        await model.abatch([about(pdf(2, number)) for number in range(50)])
    assert emulator.peak_concurrency == 50


async def test_calls_wait_for_money_as_long_as_an_upload_may_take(emulator, clock):
    emulator.files.faults = [Stall(seconds=100)]
    with track_spend(limit=0.01):
        model = emulator.chat_model(timeout=2)
        _, second = await model.abatch([about(pdf(1)), about(pdf(2))])
    assert second.response_metadata["seconds"]["queued"] == pytest.approx(100, abs=1)


@pytest.mark.parametrize(
    "upload",
    [
        lambda model, data: model.files.aupload(data, "a.pdf", **PARSED),
        lambda model, data: model.acount_tokens(about(data)),
    ],
    ids=["files", "count_tokens"],
)
async def test_uploads_with_no_request_keep_to_the_limit_too(upload, emulator, clock):
    emulator.files.faults = [Stall(seconds=1)] * 30
    model = emulator.chat_model()
    with track_spend(limit=0.01) as spend:
        uploads = [upload(model, pdf(10, number)) for number in range(30)]
        results = await asyncio.gather(*uploads, return_exceptions=True)
    assert [type(failure) for failure in failures(results)] == [SpendLimitError] * 25
    assert spend.total == pytest.approx(5 * 10 * PAGE)


def test_a_shared_budget_has_the_fee_when_the_upload_returns(emulator, tmp_path):
    url = f"sqlite:///{tmp_path}/spend.db"
    with track_spend(limit=1, store=SpendStore(url), name="acme"):
        emulator.chat_model().files.upload(pdf(4), "a.pdf", **PARSED)
    assert SpendStore(url).total("acme") == pytest.approx(4 * PAGE)


def down_for(seconds, status, key, **settings):
    back_at = time.monotonic() + seconds

    def respond(request):
        if time.monotonic() < back_at:
            return httpx.Response(status)
        is_upload = request.url.path.endswith("/files")
        return httpx.Response(200, json={"id": "a"}) if is_upload else streamed([sse(HELLO)])

    return mocked(respond, api_key=key, max_retries=2, **settings)


@pytest.mark.parametrize("status", [520, 529])
async def test_any_5xx_but_a_parsing_time_out_is_waited_out(status, clock):
    (reply,) = await down_for(20, status, f"any-{status}").abatch([about(pdf(1))])
    assert reply.text == "Hello"


async def test_photos_that_cannot_go_inline_wait_for_their_upload(clock):
    photos = [HumanMessage([image_block(picture(64, 64, seed=seed)) for seed in range(3)])]
    model = down_for(20, 502, "photos", attachments={"max_inline_bytes": 20_000})
    with pytest.raises(DeepSeekError, match="could not be uploaded"):
        await model.ainvoke(photos)
    assert (await model.abatch([photos]))[0].text == "Hello"


async def test_calls_that_bring_one_document_each_keep_their_own_patience(clock):
    model, question = down_for(20, 503, "patience"), about(pdf(1))
    lone, (patient,) = await asyncio.gather(
        model.ainvoke(question), model.abatch([question]), return_exceptions=True
    )
    assert (lone.code, patient.text) == ("SERVER", "Hello")
