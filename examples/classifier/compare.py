"""Times the example beside other ways to do its work, and checks that all give the same scores.

Each has a camera, the classifier and a consumer, at the same rate and with waits that sleep. A time is
from a filled frame to its scores in the consumer.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.multiprocessing

from model import PICTURES, Classifier, picture

# The first frames load kernels and grow pools, so their times are left out.
WARM_UP = PICTURES
# The shared frames that the camera fills in turn.
BUFFERS = 4

# Each frame's scores, and its milliseconds.
Results = list[tuple[list[float], float]]


def film(
    args: argparse.Namespace, buffers: list[torch.Tensor]
) -> Iterator[tuple[int, int]]:
    """Fills the buffers in turn, at the camera's rate. Gives each one's index, and the time."""
    pictures = [picture(index, args.height).numpy() for index in range(PICTURES)]
    start = time.monotonic()
    for frame in range(args.frames):
        time.sleep(max(0, start + (frame + 1) / args.rate - time.monotonic()))
        buffers[frame % BUFFERS].numpy()[...] = pictures[frame % PICTURES]
        yield frame % BUFFERS, time.monotonic_ns()


def since(stamp: int) -> float:
    return (time.monotonic_ns() - stamp) / 1e6


def one_process(args: argparse.Namespace) -> Results:
    classify, blank = Classifier(args.device), picture(0, args.height)
    buffers = [
        blank.pin_memory() if args.device == "cuda" else blank for _ in range(BUFFERS)
    ]
    return [
        (classify(buffers[index].to(args.device, non_blocking=True)), since(stamp))
        for index, stamp in film(args, buffers)
    ]


def with_hazcat(args: argparse.Namespace, *options: str) -> Results:
    device = "cuda" if args.device == "cuda" else "host"
    flags = [f"--{name}={getattr(args, name)}" for name in ("height", "frames", "rate")]
    command = ["env", f"HAZCAT_PYTHON={sys.executable}", args.example, "--json", *flags]
    output = subprocess.check_output([*command, f"--device={device}", *options])
    lines = [json.loads(line) for line in output.splitlines()]
    if lines[-1]["uploads"] != args.frames * (device == "cuda"):
        sys.exit(f"{args.frames} frames took {lines[-1]['uploads']} uploads")
    return [
        (np.array(line["scores"], "float32").tolist(), line["ms"]) for line in lines
    ]


def camera(args: argparse.Namespace, buffers: Any, frames: Any, free: Any) -> None:
    free.acquire()
    for message in film(args, buffers):
        frames.put(message)
        free.acquire()


def classifier(
    args: argparse.Namespace,
    buffers: Any,
    frames: Any,
    free: Any,
    results: Any,
    tuned: bool,
) -> None:
    classify = Classifier(args.device)
    if tuned and args.device == "cuda":
        for buffer in buffers:
            runtime = torch.cuda.cudart()
            torch.cuda.check_error(
                runtime.cudaHostRegister(buffer.data_ptr(), buffer.nbytes, 0)
            )
    for _ in range(BUFFERS):
        free.release()
    for _ in range(args.frames):
        index, stamp = frames.get()
        results.put(
            (classify(buffers[index].to(args.device, non_blocking=tuned)), stamp)
        )
        free.release()


def with_multiprocessing(args: argparse.Namespace, tuned: bool = False) -> Results:
    """Shared frames and queues. Tuning pins the frames by hand, and takes queues without threads."""
    context = torch.multiprocessing.get_context("spawn")
    frames, results = (
        context.SimpleQueue() if tuned else context.Queue() for _ in range(2)
    )
    buffers = [picture(0, args.height).share_memory_() for _ in range(BUFFERS)]
    shared = args, buffers, frames, context.Semaphore(0)
    processes = [
        context.Process(target=camera, args=shared, daemon=True),
        context.Process(target=classifier, args=(*shared, results, tuned), daemon=True),
    ]
    for process in processes:
        process.start()
    messages = (results.get() for _ in range(args.frames))
    found = [(scores, since(stamp)) for scores, stamp in messages]
    for process in processes:
        process.join()
    return found


WAYS: dict[str, Callable[[argparse.Namespace], Results]] = {
    "one process": one_process,
    "Hazcat": with_hazcat,
    "the same, unguarded": lambda args: with_hazcat(args, "--no-guard"),
    "torch.multiprocessing": with_multiprocessing,
    "the same, tuned": lambda args: with_multiprocessing(args, tuned=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).parents[2] / "target/release/examples/classifier"
    parser.add_argument("--example", default=built, help="the built example")
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--frames", type=int, default=108)
    parser.add_argument("--rate", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.frames <= WARM_UP:
        parser.error(f"give over {WARM_UP} frames")

    times: dict[str, list[float]] = {name: [] for name in WAYS}
    expected: list[list[float]] = []
    for _ in range(args.rounds):
        for name, run in WAYS.items():
            results = run(args)
            scores = [scores for scores, _ in results]
            expected = expected or scores
            if scores != expected or len(set(map(tuple, scores))) != PICTURES:
                sys.exit(f"{name} gave other scores than one process")
            times[name] += [ms for _, ms in results[WARM_UP:]]
    ours = statistics.median(times["Hazcat"])
    print(f"{args.height} rows on {args.device}; all scores are equal")
    for name, all_ms in times.items():
        median = statistics.median(all_ms)
        print(f"{name:22} {median:8.2f} ms   Hazcat takes {ours / median:.2f} of that")


if __name__ == "__main__":
    main()
