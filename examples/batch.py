"""Structured extraction over thousands of documents. Interrupt it, and it resumes where it was.

The progress bar needs `tqdm`. The model finds the account's concurrency limit by itself.
"""

import argparse
import asyncio
import json
import re
from pathlib import Path

from backend import chat_model
from pydantic import BaseModel
from tqdm import tqdm

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.testing import Call, Reply, Stall


class Invoice(BaseModel):
    number: int
    total: float


def read_invoice(request):
    """The emulator's script: a right answer, after a tenth of a second."""
    number, total = re.search(r"Invoice (\d+): ([\d.]+)", request.prompt).groups()
    answer = Call("Invoice", {"number": int(number), "total": float(total)})
    return Stall(Reply(calls=[answer]), seconds=0.1, after=1)


def finished_ids(path):
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {json.loads(line)["id"] for line in lines}


async def extract_all(documents, path):
    """Append each result as it comes. A document that fails is tried again on the next run."""
    extract = chat_model(read_invoice, concurrency_limit=50).with_structured_output(Invoice)
    done = finished_ids(path)
    ids = [name for name in documents if name not in done]
    results = extract.abatch_as_completed([documents[name] for name in ids], return_exceptions=True)
    failures = 0
    progress = tqdm(total=len(documents), initial=len(documents) - len(ids), unit="document")
    with progress, path.open("a", encoding="utf-8", buffering=1) as output:
        async for index, invoice in results:
            if isinstance(invoice, DeepSeekError):
                failures += 1
                progress.write(f"{ids[index]}: {invoice}")
            elif isinstance(invoice, Exception):
                raise invoice
            else:
                output.write(json.dumps({"id": ids[index], **invoice.model_dump()}) + "\n")
            progress.update()
    print(f"{len(ids) - failures} extracted, {len(done)} done before, {failures} failed: {path}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--documents", type=int, default=2000)
parser.add_argument("--output", type=Path, default=Path("invoices.jsonl"))
options = parser.parse_args()
invoices = {f"doc-{n}": f"Invoice {n}: {n * 1.5} yuan is due." for n in range(options.documents)}
try:
    asyncio.run(extract_all(invoices, options.output))
except KeyboardInterrupt:
    print("Interrupted. Run it again to resume.")
