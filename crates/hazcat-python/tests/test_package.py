"""The installed package as a whole: its first page, its command, its example and its stubs."""

import importlib.util
import inspect
import json
import signal
import subprocess
import sys
from pathlib import Path

import hazcat
import pytest

from helpers import PATIENCE, ROOT, example, run, take, until

COMMAND = [sys.executable, "-m", "hazcat"]


@pytest.mark.parametrize(
    "device",
    [[], ["host"], ["sim"], pytest.param(["cuda"], marks=pytest.mark.gpu)],
    ids=str,
)
def test_the_first_page_runs(device):
    page = Path(__file__).with_name("first_page.py")
    assert (
        subprocess.check_output([sys.executable, page, *device])
        == b"[2, 4, 6] 0 camera\n"
    )


def test_importing_loads_nothing_that_is_only_sometimes_needed():
    loaded = run("import sys; print(*sys.modules)").split()
    assert not {"torch", "cupy", "jax", "asyncio", "typing_extensions"} & set(loaded)


def test_every_public_name_has_a_docstring():
    items = [getattr(hazcat, name) for name in hazcat.__all__]
    for cls in [
        it for it in items if inspect.isclass(it) and not issubclass(it, Exception)
    ]:
        items += [getattr(cls, name) for name in dir(cls) if not name.startswith("_")]
    assert len(items) > 100
    assert [item for item in items if not item.__doc__] == []


def test_the_stub_agrees_with_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "hazcat._native"]
    subprocess.run(
        [*command, "--mypy-config-file", ROOT / "pyproject.toml"],
        check=True,
        cwd=tmp_path,
    )
    assert (
        Path(importlib.util.find_spec("hazcat").origin).with_name("py.typed").exists()
    )


def test_the_command_sees_python_and_python_sees_the_command(node):
    source = node.subscriber("/cmd_vel", "geometry_msgs/msg/Twist")
    subprocess.run(
        [*COMMAND, "pub", "/cmd_vel", "--value", "{linear: {x: 2}}", "-n1"], check=True
    )
    assert take(source).read().linear.x == 2
    node_list = subprocess.check_output([*COMMAND, "list", "--json"])
    assert [topic["topic"] for topic in json.loads(node_list)] == ["/cmd_vel"]
    assert (
        subprocess.run([*COMMAND, "play", "/no/such/file"], check=False).returncode == 1
    )


def test_a_recording_that_ctrl_c_ends_keeps_a_mask_a_mask(node, start, tmp_path):
    masks = node.publisher("/mask", hazcat.Tensor)
    recorder = start([*COMMAND, "record", "-o", tmp_path / "bag.mcap", "/mask"])
    until(lambda: masks.subscriber_count)
    masks.send([True, False])
    endpoints = lambda: (it for node in node.survey() for it in node.endpoints)
    until(lambda: any(it.role == "subscriber" and it.messages for it in endpoints()))
    recorder.send_signal(signal.SIGINT)
    recorder.wait(PATIENCE)
    source = node.subscriber("/mask")
    subprocess.run([*COMMAND, "play", tmp_path / "bag.mcap"], check=True)
    mask = take(source).numpy()
    assert (mask.dtype, mask.tolist()) == (bool, [True, False])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_example_gives_the_scores_of_one_process(device):
    compare = [
        sys.executable,
        "-B",
        ROOT / "examples/classifier/compare.py",
        "--device",
        device,
    ]
    flags = [
        "--example",
        example("classifier"),
        "--height=90",
        "--frames=10",
        "--rounds=1",
    ]
    assert b"all scores are equal" in subprocess.check_output([*compare, *flags])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_three_python_stages_give_the_scores_of_plain_shared_memory(device):
    stages = [sys.executable, "-B", ROOT / "examples/classifier/stages.py"]
    flags = [f"--device={device}", "--height=90", "--rounds=1", "--rate=1000"]
    assert b"all scores are equal" in subprocess.check_output([*stages, *flags])
