"""An overnight job: structured extraction over thousands of documents, inside a budget.

Stop it in any way, and it resumes where it was. The progress bar needs `tqdm`.
"""

import argparse
import asyncio
import json
import re
from pathlib import Path

from backend import chat_model
from pydantic import BaseModel
from tqdm import tqdm

from langchain_deepseek_messages.errors import AuthenticationError, QuotaError, SpendLimitError
from langchain_deepseek_messages.spend import OffPeakLimiter, track_spend
from langchain_deepseek_messages.testing import Call, Reply, Stall

# What every call shares goes first, so that it is cached. Put your rules and examples here.
INSTRUCTIONS = "".join(f"Rule {n}: copy each figure as the invoice has it.\n" for n in range(200))
PEAK_PRICES = {"input": 0.30, "cache_read": 0.006, "output": 1.20}  # USD a million tokens, on Flash
OUTPUT_TOKENS = 60  # a guess, for the estimate
AT_ONCE = 500  # calls start as others end, so that --off-peak can stop them at the peak
ENDS_THE_JOB = (AuthenticationError, QuotaError, SpendLimitError)


class Invoice(BaseModel):
    number: int
    total: float


def read_invoice(request):
    """The emulator's script: a right answer, after a tenth of a second."""
    number, total = re.search(r"Invoice (\d+): ([\d.]+)", request.prompt).groups()
    answer = Call("Invoice", {"number": int(number), "total": float(total)})
    return Stall(Reply(calls=[answer]), seconds=0.1)


def finished_ids(path):
    """Read the results so far, and remove the torn line that a crash may have left."""
    with path.open("a+b") as file:
        file.seek(0)
        whole_lines = b"".join(line for line in file if line.endswith(b"\n"))
        file.truncate(len(whole_lines))
    return {json.loads(line)["id"] for line in whole_lines.splitlines()}


def print_estimate(model, documents):
    shared = len(documents) * model.get_num_tokens_from_messages([INSTRUCTIONS], tools=[Invoice])
    own = sum(map(model.get_num_tokens, documents.values()))
    rest = own * PEAK_PRICES["input"] + len(documents) * OUTPUT_TOKENS * PEAK_PRICES["output"]
    warm, cold = ((rest + shared * PEAK_PRICES[kind]) / 1e6 for kind in ("cache_read", "input"))
    print(f"{len(documents)} to do: about ${warm:.3f} at peak, or ${cold:.3f} with no cache hit.")


async def extract_all(model, documents, output):
    """Write each result as it comes, and return the errors by document."""
    extract = model.with_structured_output(Invoice)
    names, failures = list(documents), {}
    inputs = [[("system", INSTRUCTIONS), documents[name]] for name in names]
    results = extract.abatch_as_completed(
        inputs, {"max_concurrency": AT_ONCE}, return_exceptions=True
    )
    with tqdm(total=len(documents), unit="document") as progress:
        async for index, result in results:
            if isinstance(result, Exception):
                failures[names[index]] = result
            else:
                output.write(json.dumps({"id": names[index], **result.model_dump()}) + "\n")
            progress.update()
    return failures


def print_failures(failures):
    stops = [error for error in failures.values() if isinstance(error, ENDS_THE_JOB)]
    for name, error in failures.items():
        if not isinstance(error, ENDS_THE_JOB):
            print(f"{name}: {error}")
    if stops:
        print(f"Stopped early: {stops[0]}")


def main(options):
    model = chat_model(
        read_invoice,
        concurrency_limit=50,
        cache="documented",
        warm_prefix=True,
        reply_mode="whole",
        max_tokens=1000,  # each call reserves this much of the budget while it runs
        outage_timeout=3600,  # nobody is waiting, so wait longer than the default minute
        rate_limiter=OffPeakLimiter() if options.off_peak else None,
    )
    invoices = {
        f"doc-{n}": f"Invoice {n}: {n * 1.5} yuan is due." for n in range(options.documents)
    }
    done = finished_ids(options.output)
    documents = {name: text for name, text in invoices.items() if name not in done}
    print_estimate(model, documents)
    with (
        track_spend(limit=options.budget) as spend,
        options.output.open("a", encoding="utf-8", buffering=1) as output,
    ):
        print_failures(asyncio.run(extract_all(model, documents, output)))
    extracted = len(finished_ids(options.output)) - len(done)
    print(
        f"{extracted} extracted, {len(done)} done before, {len(documents) - extracted} left for "
        f"the next run, ${spend.total:.3f} spent: {options.output}"
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--documents", type=int, default=2000)
parser.add_argument("--budget", type=float, default=5.0, help="USD for this run")
parser.add_argument("--off-peak", action="store_true", help="wait for half price")
parser.add_argument("--output", type=Path, default=Path("invoices.jsonl"))
try:
    main(parser.parse_args())
except KeyboardInterrupt:
    print("Interrupted. Run it again to resume.")
