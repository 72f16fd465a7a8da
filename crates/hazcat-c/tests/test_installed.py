"""The C and C++ libraries as a user has them: installed, moved, and used outside the checkout."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import hazcat
import numpy as np
import pytest

from helpers import PATIENCE, ROOT, example, in_ros, take

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
# No Rust is on it.
PLAIN_PATH = {"PATH": "/usr/bin:/bin"}


def run(*command, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """`HAZCAT_PREFIX` names one that is installed already, for a machine without Rust."""
    if "HAZCAT_PREFIX" in os.environ:
        return Path(os.environ["HAZCAT_PREFIX"])
    scratch = tmp_path_factory.mktemp("install")
    build, first = scratch / "build", scratch / "first"
    shared = ["-DCMAKE_BUILD_TYPE=Debug", f"-DHAZCAT_CARGO_TARGET_DIR={ROOT}/target"]
    run("cmake", "-S", HERE.parent, "-B", build, "-DCMAKE_INSTALL_LIBDIR=lib", *shared)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", first)
    shutil.rmtree(build)
    return first.rename(scratch / "moved here")


def build_outside(source, scratch, prefix):
    shutil.copytree(source, scratch / "source")
    configure = ["cmake", "-S", scratch / "source", "-B", scratch]
    run(*configure, f"-DCMAKE_PREFIX_PATH={prefix}", **PLAIN_PATH)
    run("cmake", "--build", scratch, "--parallel", "2", **PLAIN_PATH)
    return scratch


@pytest.fixture(scope="module")
def built(prefix, tmp_path_factory):
    return build_outside(HERE / "project", tmp_path_factory.mktemp("project"), prefix)


def linked(prefix):
    return [
        f"-I{prefix}/include",
        f"-L{prefix}/lib",
        f"-Wl,-rpath,{prefix}/lib",
        "-lhazcat",
    ]


@pytest.mark.parametrize("name", ["features", "allocations", "opencv", "plain_c"])
def test_in_one_process(built, name):
    run(built / name)


def test_without_exceptions(built):
    run(built / "no_exceptions")
    command = [built / "no_exceptions", "unchecked"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "`node` is null" in done.stderr) == (-signal.SIGABRT, True)


@pytest.mark.parametrize(
    ("name", "part"),
    [("peer", "bulk"), ("peer", "values"), ("peer", "services"), ("plain_c", "bulk")],
)
def test_against_rust(built, start, name, part):
    peer = start([example("peer"), part])
    run(built / name, part)
    assert peer.wait(PATIENCE) == 0


@pytest.mark.parametrize("name", ["peer", "plain_c"])
def test_a_struct_meets_the_same_in_rust_and_a_changed_one_is_refused(
    built, start, name
):
    peer = start([example("peer"), "latched"])
    assert peer.stdout.readline() == "sent\n"
    run(built / name, "changed")


@pytest.mark.parametrize("name", ["peer", "plain_c"])
def test_likewise_in_python(built, node, name):
    pose = hazcat.struct("acme/Pose", [("position", "f8", 3), ("yaw", "f8")])
    poses = node.publisher("/pose", pose, history=1)
    twists = node.publisher("/twist", "geometry_msgs/msg/Twist", history=1)
    poses.send({"yaw": 1.5})
    twists.send({"linear": {"x": 0.5}})
    run(built / name, "changed")


def test_calls_to_and_from_python(built, start, node):
    server = node.server("/peer", "std_srvs/srv/SetBool")
    client = node.client("/caller", "std_srvs/srv/SetBool")
    program = start([built / "peer", "services"])
    request, reply = take(server)
    reply.send(client.call({"data": not request.read().data}, timeout=PATIENCE).read())
    assert program.wait(PATIENCE) == 0


def test_the_examples_with_python(prefix, tmp_path, start, node):
    examples = build_outside(ROOT / "examples/cpp", tmp_path, prefix)
    images = node.subscriber("/image", hazcat.Image)
    camera = start([examples / "camera"])
    image = take(images)
    assert (image.numpy().shape, image.header.frame_id) == ((2160, 3840, 3), "camera")
    camera.kill()
    camera.wait()
    frames = node.publisher("/image", hazcat.Image, history=1)
    frames.send(np.full((2, 3), 7, np.uint8), encoding="mono8")
    viewer = start([examples / "viewer"])
    assert viewer.stdout.readline() == "3x2 mono8, first byte 7\n"
    frames.close()
    assert viewer.wait(PATIENCE) == 0


def test_the_first_page_compiles_and_runs(prefix, tmp_path):
    page = (ROOT / "docs/cpp.md").read_text().split("```cpp\n")[1].split("```")[0]
    include, code = page.split("\n", 1)
    (tmp_path / "page.cpp").write_text(f"""{include}
        struct {{ void read_into(std::uint8_t *to, std::size_t) {{ *to = 9; }} }} sensor;
        void show(unsigned width, const std::uint8_t *at) {{ std::printf("%u %d", width, *at); }}
        int main() {{ {code} }}""")
    run(
        "c++",
        "-std=c++17",
        tmp_path / "page.cpp",
        "-o",
        tmp_path / "page",
        *linked(prefix),
    )
    assert run(tmp_path / "page") == "3840 9"


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, tmp_path, static):
    # A space in a path does not survive a shell's use of pkg-config.
    (tmp_path / "prefix").symlink_to(prefix)
    options = ["--cflags", "--libs"] + ["--static"] * static
    folder = f"{tmp_path}/prefix/lib"
    flags = run("pkg-config", *options, "hazcat", PKG_CONFIG_PATH=f"{folder}/pkgconfig")
    flags = flags.replace("-lhazcat", "-l:libhazcat.a") if static else flags
    run("cc", HERE / "project/plain_c.c", "-o", tmp_path / "program", *flags.split())
    run(tmp_path / "program", LD_LIBRARY_PATH=folder)
    needed = run("readelf", "--dynamic", tmp_path / "program")
    assert ("[libhazcat.so.1]" in needed) != static


def test_it_exports_the_header_and_every_function_refuses_null(prefix):
    header = re.sub("//.*", "", (prefix / "include/hazcat/hazcat.h").read_text())
    declared = re.findall(r"^(\w[\w *]*?)\b(hazcat_\w+)\(", header, re.MULTILINE)
    symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libhazcat.so")
    assert set(symbols.split()[2::3]) == {name for _, name in declared}
    library = ctypes.CDLL(prefix / "lib/libhazcat.so")
    library.hazcat_last_error.restype = ctypes.c_char_p
    for result, name in declared:
        if name.startswith(("hazcat_threads_", "hazcat_set_")):
            continue
        status = getattr(library, name)(*[None] * 8)
        if result == "hazcat_status ":
            assert (status, b"is null" in library.hazcat_last_error()) == (
                1000,
                True,
            ), name


@pytest.mark.parametrize(("c", "cpp"), [("gcc", "g++"), ("clang", "clang++")])
def test_the_headers_are_clean(prefix, c, cpp):
    flags = [*STRICT, "-Wshadow", "-fsyntax-only", f"-I{prefix}/include"]
    run(c, "-std=c99", *flags, ROOT / "examples/cpp/viewer.c")
    run(c, "-std=c11", *flags, HERE / "project/plain_c.c")
    run(cpp, "-std=c++17", *flags, HERE / "project/features.cpp")
    opencv = ["-isystem", "/usr/include/opencv4", HERE / "project/opencv.cpp"]
    run(cpp, "-std=c++20", *flags, *opencv)


def test_what_is_no_message_does_not_compile(prefix):
    source = """
        #include <hazcat/hazcat.hpp>
        struct Padded { char a; int b; };
        HAZCAT_MESSAGE(Padded, "Padded", a, b);
        struct Reordered { int a, b; };
        HAZCAT_MESSAGE(Reordered, "Reordered", b, a);
        struct Text { std::string a; };
        HAZCAT_MESSAGE(Text, "Text", a);
        struct Flag { bool a; };
        HAZCAT_MESSAGE(Flag, "Flag", a);
        struct Undeclared {};
        void use(hazcat::Node node, hazcat::Loan<int> received) {
            node.publisher<Flag>("/a");
            node.publisher<Undeclared>("/b");
            *received = 1;
        }"""
    command = [
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        f"-I{prefix}/include",
        "-xc++",
        "-",
    ]
    done = subprocess.run(
        command, input=source, capture_output=True, text=True, check=False
    )
    for words in (
        "Padded has padding",
        "Reordered has padding",
        "Text is not plain data",
        "for a bool or an enum use uint8_t",
        "declare it with HAZCAT_MESSAGE",
        "read-only",
    ):
        assert words in done.stderr


@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_plugins_have_their_own_types_and_the_same_errors(prefix, tmp_path, visibility):
    (tmp_path / "plugin.cpp").write_text("""
        #include <hazcat/hazcat.hpp>
        struct State { char bytes[SIZE]; };
        HAZCAT_MESSAGE(State, "State", bytes);
        #pragma GCC visibility push(default)
        extern "C" const void *category() { return &hazcat::error_category(); }
        extern "C" std::size_t elements() {
            return hazcat::Node("plugin").publisher<State>("/state").loan().size();
        }""")
    flags = ["-std=c++17", "-shared", "-fPIC", f"-fvisibility={visibility}"]
    for size in (8, 4096):
        output = ["-o", tmp_path / f"{size}.so", f"-DSIZE={size}"]
        run("g++", *flags, tmp_path / "plugin.cpp", *output, *linked(prefix))
    load = f"""import ctypes
for plugin in (ctypes.CDLL(f"{tmp_path}/{{size}}.so") for size in (8, 4096)):
    print(plugin.elements(), plugin.category())"""
    first, second = run(sys.executable, "-c", load).splitlines()
    assert first == second and first.startswith("1 ")


def compile_for_ros(source, program, prefix, packages):
    """The ROS of the tests has no CMake files."""
    folders = (
        run(ROOT / "scripts/ros", "printenv", "AMENT_PREFIX_PATH").strip().split(":")
    )
    flags = [f"-isystem{it}" for ros in folders for it in Path(ros).glob("include/*")]
    flags += [f"-L{ros}/lib" for ros in folders]
    flags += ["-Wl,--as-needed,--allow-shlib-undefined", "-lrcl", "-lrmw", "-lrcutils"]
    kinds = ["typesupport_cpp", "typesupport_introspection_cpp"]
    flags += [f"-l{it}__rosidl_{kind}" for it in packages for kind in kinds]
    run(
        "clang++", "-std=c++17", *STRICT, source, "-o", program, *flags, *linked(prefix)
    )
    return program


@pytest.fixture
def rclpy_peer(tmp_path, directory):
    middleware = ROOT / "target/debug/deps/librmw_hazcat.so"
    assert middleware.exists(), "run `scripts/ros cargo test -p rmw-hazcat` to build it"
    # The second name is for a ROS that has no loader, and is linked to Fast DDS itself.
    for name in ("librmw_hazcat.so", "librmw_fastrtps_cpp.so"):
        (tmp_path / name).symlink_to(middleware)
    first = f'LD_LIBRARY_PATH={tmp_path}:$LD_LIBRARY_PATH exec "$@"'
    command = ["sh", "-c", first, "-", "python3", "-B", HERE / "ros_peer.py"]
    return lambda *arguments: run(
        *in_ros(directory, *command, *arguments), RMW_IMPLEMENTATION="rmw_hazcat"
    )


def test_ros_messages_against_rclpy(prefix, tmp_path, rclpy_peer):
    packages = ["geometry_msgs", "sensor_msgs", "std_msgs", "std_srvs", "test_msgs"]
    source = HERE / "ros_messages.cpp"
    rclpy_peer("messages", compile_for_ros(source, tmp_path / "echo", prefix, packages))


def test_the_example_inside_a_ros_node(prefix, tmp_path, rclpy_peer):
    source = ROOT / "examples/cpp/ros_node.cpp"
    program = compile_for_ros(source, tmp_path / "node", prefix, ["std_msgs"])
    rclpy_peer("example", program, "--ros-args", "-r", "image:=/camera/image")


def nvcc(source, program, prefix, *flags):
    library = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lhazcat"]
    run(
        "nvcc",
        "-std=c++17",
        "-O2",
        "-arch=native",
        *flags,
        source,
        "-o",
        program,
        *library,
    )
    return program


@pytest.mark.gpu
@pytest.mark.parametrize("default", ["legacy", "per-thread"])
def test_streams_are_fenced(prefix, tmp_path, default):
    program = nvcc(
        HERE / "streams.cu", tmp_path / "streams", prefix, "--default-stream", default
    )
    run(
        program, LD_LIBRARY_PATH=f"{prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    )


@pytest.mark.gpu
def test_a_cuda_filter_gives_the_same_picture_without_another_copy(prefix, tmp_path):
    source = ROOT / "examples/cpp/filter.cu"
    program = nvcc(source, tmp_path / "filter", prefix, "--use_fast_math")
    compare = [
        sys.executable,
        ROOT / "examples/cpp/compare_filters.py",
        example("pipeline"),
        program,
    ]
    libraries = f"{prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    output = run(*compare, "--rounds=1", "--frames=5", LD_LIBRARY_PATH=libraries)
    assert "the same picture, and 2 copies a frame" in output
