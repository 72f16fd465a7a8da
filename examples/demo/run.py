"""Runs the demonstration's processes, traces them, and kills each in turn. `scripts/demo` builds them."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hazcat

HERE = Path(__file__).resolve().parent
CHAIN = {
    "camera": "/camera/image",
    "filter": "/camera/smooth",
    "detector": "/detections",
    "tracker": "/tracks",
}
# Longer than anything takes that works.
PATIENCE = 60


class Process:
    """A program on one of the two machines, of which `observer` is a node."""

    def __init__(
        self, observer: hazcat.Node, variables: dict[str, str], *command: str | Path
    ) -> None:
        self.observer, self.variables, self.command = observer, variables, command
        self.start()

    def start(self) -> None:
        # It ends with this program, however that ends.
        command = ["setpriv", "--pdeathsig", "KILL", *self.command]
        self.child = subprocess.Popen(
            command, env=os.environ | self.variables, start_new_session=True
        )

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def endpoints(self) -> list[hazcat.EndpointStatus]:
        nodes = [it for it in self.observer.survey() if it.pid == self.child.pid]
        return [endpoint for node in nodes for endpoint in node.endpoints]

    def messages(self) -> int:
        return sum(it.messages for it in self.endpoints())


def wait(what: str, condition: Callable[[], bool], running: dict[str, Process]) -> None:
    end = time.monotonic() + PATIENCE
    while True:
        holds = condition()
        for name, process in running.items():
            if process.child.poll() is not None:
                sys.exit(f"demo: the {name} has ended")
        if holds:
            return
        if time.monotonic() > end:
            sys.exit(f"demo: timed out waiting until {what}")
        time.sleep(0.05)


def goes_on(name: str, running: dict[str, Process]) -> None:
    goal = running[name].messages() + 10
    wait(f"the {name} goes on", lambda: running[name].messages() >= goal, running)


def kill_each(processes: dict[str, Process]) -> None:
    for index, (name, process) in enumerate(processes.items()):
        process.kill()
        others = {other: it for other, it in processes.items() if other != name}
        for earlier in list(CHAIN)[:index]:
            goes_on(earlier, others)
        process.start()
        goes_on("viewer", processes)
        print(
            f"Killed the {name}. The rest went on, and with a new one the tracks came again."
        )


def demonstrate(programs: Path, device: str, scratch: Path) -> None:
    # The second machine is a second directory, which only the link connects with the first.
    robot, laptop = [
        (
            hazcat.Node("demo", directory=scratch / name),
            {"HAZCAT_DIR": str(scratch / name)},
        )
        for name in ("robot", "laptop")
    ]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp/127.0.0.1:{probe.getsockname()[1]}"
    ros = {
        "RMW_IMPLEMENTATION": "rmw_hazcat",
        "LD_LIBRARY_PATH": f"{programs}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "ROS_LOG_DIR": str(scratch),
    }
    python, command = (sys.executable, "-B"), programs / "hazcat"
    processes = {
        "camera": Process(
            robot[0], robot[1] | ros, "python3", "-B", HERE / "camera.py"
        ),
        "filter": Process(*robot, programs / "filter", device),
        "detector": Process(*robot, *python, HERE / "detector.py", device),
        "tracker": Process(*robot, programs / "tracker"),
        "robot's link": Process(*robot, command, "link", "--listen", address),
        "laptop's link": Process(*laptop, command, "link", "--connect", address),
        "viewer": Process(*laptop, *python, HERE / "track_viewer.py"),
    }
    try:
        goes_on("viewer", processes)
        trace: list[str | Path] = [command, "trace", *CHAIN.values(), "--seconds", "3"]
        subprocess.run(trace, env=os.environ | robot[1], check=True)
        endpoints = [it for name in CHAIN for it in processes[name].endpoints()]
        copiers = [it.topic for it in endpoints if it.uploads + it.downloads > 0]
        if copiers != ([] if device == "host" else [CHAIN["camera"]]):
            sys.exit(f"demo: these were copied between domains: {copiers}")
        print(f"Copied between domains: {', '.join(copiers) or 'nothing'}")
        kill_each(processes)
        print("Every track that the viewer got was right.")
    finally:
        for process in processes.values():
            process.kill()
        for observer, _ in (robot, laptop):
            observer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with what was built")
    parser.add_argument("device", choices=["host", "cuda"])
    args = parser.parse_args()
    # These would rename the topics, or part the nodes.
    for name in (
        "HAZCAT_NAMESPACE",
        "HAZCAT_REMAP",
        "HAZCAT_USE_SIM_TIME",
        "ROS_AUTOMATIC_DISCOVERY_RANGE",
    ):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="hazcat-demo") as scratch:
        demonstrate(args.programs.resolve(), args.device, Path(scratch))


if __name__ == "__main__":
    main()
