"""The peak memory of a process that is sent several huge images at once.

Run it with `python -m benchmarks.image_memory`. It reads the peak from /proc, so it needs Linux.
"""

import argparse
import base64
import io
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from langchain_core.messages import HumanMessage
from PIL import Image

from langchain_deepseek_messages.testing import Emulator

SIDE = 8900
KINDS = {
    "png": ("PNG", "RGBA", {"compress_level": 1}),
    "png-16-bit": ("PNG", "I;16", {"compress_level": 1}),
    "jpeg": ("JPEG", "CMYK", {"progressive": True}),
    "webp": ("WEBP", "RGBA", {"lossless": True, "method": 0, "quality": 0}),
}


def draw(kind, side):
    file_format, mode, options = KINDS[kind]
    Image.new(mode, (side, side), 200).save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def send_at_once(data, count):
    """Return the peak in bytes, and the seconds. A last byte makes each file a different one."""
    files = [base64.b64encode(data + bytes([number])).decode() for number in range(count)]
    blocks = [{"type": "image", "base64": file, "mime_type": "image/png"} for file in files]
    model, began = Emulator(lambda request: "Seen.").chat_model(), time.monotonic()
    model.batch([[HumanMessage([block])] for block in blocks], {"max_concurrency": count})
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(peak[1]) * 1024, time.monotonic() - began


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 4, 40])
    parser.add_argument("--side", type=int, default=SIDE)
    options = parser.parse_args()
    print("| Image | At once | Peak GB | Seconds |\n| --- | --- | --- | --- |")
    for kind in options.kinds:
        data = in_new_process(draw, kind, options.side)
        for count in options.counts:
            peak, seconds = in_new_process(send_at_once, data, count)
            print(f"| {kind} | {count} | {peak / 1e9:.2f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
