"""Times the example's work as three Python processes, beside shared memory that is tuned by hand.

A camera fills a frame on the host, a second process resizes and normalises it on the GPU, and a third
runs the network. A time is from the filled frame to its scores on the CPU. Waits sleep, the ways take
turns in the same processes, and all must give the same scores.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import hazcat
import torch
import torch.multiprocessing

from model import PICTURES, SIDE, Classifier, picture, prepare

SHAPE = (1, 3, SIDE, SIDE)
TUNED = "tuned shared memory"
# Hazcat's ways, and whether their tensors are guarded.
GUARDS = {"Hazcat": False, "Hazcat, with the guard": True}
WAYS = [TUNED, *GUARDS]


class Shared:
    """What the processes have in common. One frame is in flight, so one buffer of each kind will do."""

    def __init__(self, args: argparse.Namespace, directory: str) -> None:
        self.args, self.directory = args, directory
        self.frame = picture(0, args.height).share_memory_()
        self.input = torch.zeros(SHAPE).share_memory_()
        context = torch.multiprocessing.get_context("spawn")
        self.filled, self.prepared, self.scored = (
            context.Pipe(duplex=False) for _ in range(3)
        )

    def turns(self) -> Iterator[tuple[str, int]]:
        """The way and the picture of each frame. The first round only warms up."""
        for turn in range(self.args.rounds + 1):
            for way in WAYS[:: 1 if turn % 2 else -1]:
                yield from ((way, index) for index in range(PICTURES))

    def pin(self, *tensors: torch.Tensor) -> None:
        for tensor in tensors if self.args.device == "cuda" else ():
            runtime = torch.cuda.cudart()
            torch.cuda.check_error(
                runtime.cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)
            )

    def join(self, name: str) -> tuple[hazcat.Node, str]:
        device = "cuda" if self.args.device == "cuda" else "host"
        return hazcat.Node(name, directory=self.directory), device


def resize(shared: Shared) -> None:
    node, device = shared.join("resize")
    frames = node.subscriber("/frames", hazcat.Image, device=device, depth=1)
    inputs = node.publisher("/inputs", hazcat.Tensor, device=device)
    own = torch.zeros(SHAPE, device=shared.args.device)
    shared.pin(shared.frame, shared.input)
    shared.scored[1].send("ready")
    for way, _ in shared.turns():
        if way == TUNED:
            shared.filled[0].recv_bytes()
            prepare(shared.frame.to(shared.args.device, non_blocking=True), own)
            shared.input.copy_(own)
            shared.prepared[1].send_bytes(b"")
        else:
            # The loan is taken while there is nothing else to do.
            with inputs.loan(SHAPE, "float32") as loan:
                out = loan.torch(guard=GUARDS[way])
                frame = frames.recv().torch(guard=GUARDS[way])
                prepare(frame, out)
                del out
            del frame


def classify(shared: Shared) -> None:
    node, device = shared.join("classify")
    inputs = node.subscriber("/inputs", hazcat.Tensor, device=device, depth=1)
    classifier = Classifier(shared.args.device)
    shared.pin(shared.input)
    shared.scored[1].send("ready")
    for way, _ in shared.turns():
        if way == TUNED:
            shared.prepared[0].recv_bytes()
            source = shared.input
        else:
            source = inputs.recv().torch(guard=GUARDS[way])
        classifier.input.copy_(source, non_blocking=True)
        classifier.start()
        shared.scored[1].send((classifier.scores(), time.monotonic_ns()))
        del source


def play(stage: Callable[[Shared], None], shared: Shared) -> None:
    with torch.inference_mode():
        stage(shared)


def film(shared: Shared) -> dict[str, list[float]]:
    """Plays the camera, and gives each way's milliseconds."""
    frames = shared.join("camera")[0].publisher("/frames", hazcat.Image)
    pictures = [picture(index, shared.args.height).numpy() for index in range(PICTURES)]
    height, width, _ = pictures[0].shape

    def answer() -> Any:
        if not shared.scored[0].poll(120):
            sys.exit("a process gave no answer; anything that it printed is above")
        return shared.scored[0].recv()

    answer(), answer()
    times: dict[str, list[float]] = {way: [] for way in WAYS}
    expected: dict[int, list[float]] = {}
    for way, index in shared.turns():
        due = time.monotonic() + 1 / shared.args.rate
        if way == TUNED:
            shared.frame.numpy()[...] = pictures[index]
            start = time.monotonic_ns()
            shared.filled[1].send_bytes(b"")
        else:
            with frames.loan(width, height, "rgb8") as loan:
                loan.numpy()[...] = pictures[index]
                start = time.monotonic_ns()
        scores, end = answer()
        if scores != expected.setdefault(index, scores):
            sys.exit(f"{way} gave other scores than the first way")
        times[way].append((end - start) / 1e6)
        time.sleep(max(0, due - time.monotonic()))
    if len(set(map(tuple, expected.values()))) != PICTURES:
        sys.exit("different pictures got the same scores")
    return {way: all_ms[PICTURES:] for way, all_ms in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--rate", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=20, help=f"of {PICTURES} frames")
    args = parser.parse_args()
    if min(args.height, args.rate, args.rounds) < 1:
        parser.error("give numbers above 0")

    with tempfile.TemporaryDirectory() as directory:
        shared = Shared(args, directory)
        context = torch.multiprocessing.get_context("spawn")
        stages = [
            context.Process(target=play, args=(stage, shared), daemon=True)
            for stage in (resize, classify)
        ]
        for stage in stages:
            stage.start()
        medians = {way: statistics.median(ms) for way, ms in film(shared).items()}
        for stage in stages:
            stage.join()
    print(f"{args.height} rows on {args.device}; all scores are equal")
    for way, median in medians.items():
        print(f"{way:24} {median:8.3f} ms   {median / medians[TUNED]:.3f} of the tuned")


if __name__ == "__main__":
    main()
