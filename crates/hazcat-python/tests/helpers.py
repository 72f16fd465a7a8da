"""What the tests share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# Long enough for a busy machine. No test waits so long unless it fails.
PATIENCE = 60


def until(condition):
    """Waits for a condition, and returns its value."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.002)
    return value


def take(receiver):
    item = receiver.recv(PATIENCE)
    assert item is not None, f"nothing came to {receiver}"
    return item


def python(code):
    """The command that runs a script, in which `hazcat` and `np` are imported."""
    return [
        sys.executable,
        "-u",
        "-c",
        "import hazcat, numpy as np\n" + textwrap.dedent(code),
    ]


def run(code):
    """Runs a script that must succeed in silence, and returns what it has printed."""
    done = subprocess.run(python(code), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def example(name):
    path = Path(os.environ.get("HAZCAT_EXAMPLES", ROOT / "target/debug/examples"), name)
    assert path.exists(), f"run `cargo build --examples` to make {path}"
    return path


def in_ros(logs, *command):
    """A command that has ROS, in a network of its own."""
    alone = ["unshare", *["--map-root-user"] * (os.geteuid() != 0), "--net", "--mount"]
    set_up = 'ip link set lo up && mount -t tmpfs none /dev/shm && exec env "$@"'
    settings = ["ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST", f"ROS_LOG_DIR={logs}"]
    return [ROOT / "scripts/ros", *alone, "sh", "-c", set_up, "-", *settings, *command]


def is_asleep(task):
    """Whether a process or a thread, by its number, is in a system call that waits."""
    return Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def address(array):
    return array.__array_interface__["data"][0]
