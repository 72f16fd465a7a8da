"""The hand-off benchmark on torch.multiprocessing.

This process is the producer, and starts the consumer. It takes the same commands as the Rust
workers, as lines of JSON on the socket that is its standard input. Its argument is the device.

It follows PyTorch's notes on multiprocessing: the spawn start method, a SimpleQueue, which has no
feeder thread, and a consumer that lets go of each tensor promptly.
"""

import ctypes
import json
import signal
import socket
import sys
import time
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch
import torch.multiprocessing

PR_SET_PDEATHSIG = 1

# To the consumer: a session and its tensor, which is None if the consumer has it already.
# A third field says whether to keep the tensor. None in place of all three says to exit.
Message = tuple[int, torch.Tensor | None, bool] | None
# From the consumer: when its kernel was done, and the least and greatest word of its result.
Report = tuple[int, int, int]


def finish(device: str) -> None:
    """Wait for the kernels that are queued."""
    if device == "cuda":
        torch.cuda.current_stream().synchronize()


def consume(
    device: str, messages: "SimpleQueue[Message]", reports: "SimpleQueue[Report]"
) -> None:
    """Add one to each tensor that is handed over."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    kept: dict[int, torch.Tensor] = {}
    while (message := messages.get()) is not None:
        session, tensor, keep = message
        if tensor is None:
            tensor = kept[session]
        result = torch.add(tensor, 1)
        finish(device)
        end = time.monotonic_ns()
        if keep:
            kept[session] = tensor
        del message, tensor
        words = result.tolist()
        reports.put((end, min(words), max(words)))


@dataclass
class Producer:
    """One session's side of the hand-off."""

    device: str
    messages: "SimpleQueue[Message]"
    reports: "SimpleQueue[Report]"
    session: int
    zeros: torch.Tensor
    shared: torch.Tensor | None
    frame: int = 0

    def hand_off(self) -> int:
        """Return the nanoseconds from before this side's kernel to the end of the other's."""
        self.frame += 1
        start = time.monotonic_ns()
        if self.shared is None:
            # PyTorch orders the two kernels itself, with an event that travels along.
            tensor = torch.add(self.zeros, self.frame)
            self.messages.put((self.session, tensor, False))
        else:
            torch.add(self.zeros, self.frame, out=self.shared)
            finish(self.device)
            first = self.frame == 1
            self.messages.put((self.session, self.shared if first else None, first))
        end, least, greatest = self.reports.get()
        if not least == greatest == self.frame + 1:
            sys.exit(f"PyTorch's hand-off {self.frame} came to a wrong result")
        return end - start


def main() -> None:
    """Serve the driver until it hangs up."""
    device = sys.argv[1]
    context = torch.multiprocessing.get_context("spawn")
    messages: SimpleQueue[Message] = context.SimpleQueue()
    reports: SimpleQueue[Report] = context.SimpleQueue()
    consumer = context.Process(
        target=consume, args=(device, messages, reports), daemon=True
    )
    consumer.start()
    driver = socket.socket(fileno=sys.stdin.fileno())
    producers: dict[int, Producer] = {}
    for line in driver.makefile():
        command: dict[str, Any] = json.loads(line)
        samples = []
        if opening := command.get("Open"):
            session, part = opening["session"], opening["part"]["settings"]
            zeros = torch.zeros(part["words"], dtype=torch.int32, device=device)
            shared = torch.empty_like(zeros) if part["reuse"] else None
            producers[session] = Producer(
                device, messages, reports, session, zeros, shared
            )
        else:
            producer = producers[command["Run"]["session"]]
            producer.hand_off()  # As for the other contenders, the first is not timed.
            samples = [
                producer.hand_off() for _ in range(command["Run"]["round"]["count"])
            ]
        driver.sendall(json.dumps({"Ok": {"samples": samples}}).encode() + b"\n")
    messages.put(None)
    consumer.join()


if __name__ == "__main__":
    main()
