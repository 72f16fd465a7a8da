"""Runs the pipeline with its own first filter and with filter.cu, in turn, and compares them."""

import argparse
import json
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any


def run(arguments: argparse.Namespace, is_cpp: bool) -> tuple[dict[str, Any], bytes]:
    """The sink's report, and its last picture."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        picture = Path(folder, "last.png")
        options = ["--device=cuda", "--json", f"--out={picture}"]
        options += [f"--size={arguments.size}", f"--frames={arguments.frames}"]
        space = "/" + Path(folder).name.replace("_", "")
        camera, first, second, sink = (
            [arguments.pipeline, role, space, *options]
            for role in ("camera", "filter1", "filter2", "sink")
        )
        if is_cpp:
            first = [arguments.filter, f"{space}/raw", f"{space}/once"]
        others = [
            running.enter_context(subprocess.Popen(it))
            for it in (camera, first, second)
        ]
        for process in others:
            running.callback(process.kill)
        report = json.loads(subprocess.check_output(sink, timeout=300))
        if any(process.wait(60) for process in others):
            raise SystemExit("a role failed")
        return report, picture.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", help="the built example `pipeline`")
    parser.add_argument("filter", help="the built filter.cu")
    parser.add_argument("--size", default="3840x2160")
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    times: tuple[list[float], list[float]] = [], []
    pictures, copies = set(), set()
    for _ in range(arguments.rounds):
        for is_cpp in (False, True):
            report, picture = run(arguments, is_cpp)
            times[is_cpp].append(report["latency_us"]["p50"])
            pictures.add(picture)
            copies.add(report["copies_per_frame"])
    if len(pictures) > 1 or len(copies) > 1:
        raise SystemExit(f"{len(pictures)} pictures, and {copies} copies a frame")
    print(f"the same picture, and {copies.pop():g} copies a frame")
    for name, rounds in zip(("Rust", "C++"), times):
        low, middle, high = min(rounds), statistics.median(rounds), max(rounds)
        print(f"{name:5} {middle:7.1f} µs, from {low:.1f} to {high:.1f}")
    print(f"ratio {statistics.median(times[1]) / statistics.median(times[0]):7.3f}")


if __name__ == "__main__":
    main()
