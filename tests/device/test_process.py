"""How the process starts and ends: other libraries, limits, a missing home, forks, and work in flight at exit."""

import ctypes.util
import os
import subprocess
import sys
import tempfile

import pytest
from faults import SMALL_DETECTOR
from support import write_model

from darkcl.device import cache
from darkcl.device.device import open_device
from darkcl.device.discovery import find_devices

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this needs Linux")


@pytest.fixture
def python(tmp_path):
    """Runs a script, whose arguments are a small detector's files. Gives its status and all that it printed."""
    model = write_model(tmp_path, SMALL_DETECTOR)

    def run(script, **settings):
        command, environment = [sys.executable, "-c", script, *model], os.environ | settings
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def wheel():
    if not any(each.target.driver == "3.0-rc2" for each in find_devices()):
        pytest.skip("this needs the PoCL wheel")
    return {"DARKCL_DEVICE": "3.0-rc2"}


LOADED = """
import sys, threading, time, numpy, darkcl
network, picture = darkcl.load(*sys.argv[1:], size=(256, 256)), numpy.zeros((64, 64, 3), "uint8")
detect = lambda: network.detect(picture, thresh=1)
"""

# Whether a driver crashes at its teardown is a matter of luck, so this says whether it still had work then.
CHECKS_AT_TEARDOWN = """
import os, numpy, pyopencl
from darkcl.device.device import open_device
class Check:
    def __init__(self, event):
        self.event = event
    def __del__(self, write=os.write, status=pyopencl.event_info.COMMAND_EXECUTION_STATUS):
        write(1, b"still running" * bool(self.event.get_info(status)))
"""

IN_FLIGHT = {
    "daemon threads": LOADED
    + """
def for_ever():
    while True:
        detect()
detect()
for _ in range(2):
    threading.Thread(target=for_ever, daemon=True).start()
time.sleep(0.05)
""",
    "a daemon thread that compiles": """
import threading, time
from darkcl.device.device import open_device
device = open_device()
def for_ever():
    while True:
        device.binary(device.build(f"kernel void k{time.time_ns()}(global float *x) {{ *x = 1; }}"))
threading.Thread(target=for_ever, daemon=True).start()
time.sleep(0.2)
""",
    "an unfinished detect_video": LOADED
    + """
import itertools
next(frames := darkcl.detect_video(network, itertools.repeat(picture), thresh=1))
""",
    "launches": CHECKS_AT_TEARDOWN
    + """
device = open_device()
program = device.build("kernel void k(global float *x) { for (int i = 0; i < 1000000; i++) *x = *x * *x + 0.1f; }")
device.run(device.bind(program, "k", [device.upload(numpy.zeros(1, "f"))], 1, 1, 1, None) * 200)
check = Check(pyopencl.enqueue_marker(device._queue))
""",
    "BLAS on a queue that is dropped": CHECKS_AT_TEARDOWN
    + """
import gc, pyopencl.array
from darkcl import blas
def work():
    context = pyopencl.Context([open_device()._handle])  # On Intel's driver, a queue does not keep its context.
    queue = pyopencl.CommandQueue(context)
    a, c = (pyopencl.array.to_device(queue, numpy.ones((1024, 1024), "f")) for _ in range(2))
    for _ in range(30):
        blas.gemm(a, a, c)
    return c.events[-1]
check = Check(work())
gc.collect()
""",
}


@pytest.mark.parametrize("name", IN_FLIGHT)
def test_exit_with_work_in_flight(python, name):
    assert python(IN_FLIGHT[name] + "raise SystemExit(7)", POCL_CACHE_DIR="") == (7, "")


def test_an_exit_handler_of_the_users_may_still_wait_for_a_thread_that_detects(python):
    script = f"""
import atexit
atexit.register(lambda: (go.set(), thread.join(), print(len(detect()))))
{LOADED}
go = threading.Event()
(thread := threading.Thread(target=lambda: go.wait() and print(len(detect())), daemon=True)).start()
detect()
"""
    assert python(script, POCL_CACHE_DIR="") == (0, "0\n0\n")


@linux_only
def test_a_forked_child_leaves_the_parents_driver_alone_at_exit(python):
    script = """
import ctypes, os, sys, warnings, pyopencl
from darkcl.device.device import open_device
warnings.simplefilter("ignore", DeprecationWarning)
class Buffer(pyopencl.Buffer):
    def __del__(self, write=os.write):
        write(1, b"released")
buffer, libc = Buffer(open_device()._context, pyopencl.mem_flags.READ_WRITE, 4), ctypes.CDLL(None)
libc["__cxa_atexit"](libc.abort, None, None)  # A driver's exit handler that cannot run in a child.
if not (child := os.fork()):
    print("flushed")
    sys.exit(7)
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert python(script) == (7, "flushed\n")


@linux_only
@pytest.mark.parametrize(
    "before", ["network = darkcl.load(*sys.argv[1:])", "pyopencl.get_platforms()[0].get_devices()"]
)
def test_a_forked_pool_is_told_to_use_spawn(python, wheel, before):
    script = f"""
import multiprocessing, sys, warnings, numpy, darkcl, pyopencl
warnings.simplefilter("ignore", DeprecationWarning)
network = None
{before}
def work(network):
    (network or darkcl.load(*sys.argv[1:])).detect(numpy.zeros((8, 8, 3), "uint8"))
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(work, [network]).get(60)
    except darkcl.DeviceError as error:
        print(error)
"""
    status, output = python(script, **wheel)
    assert status == 0 and "get_context('spawn')" in output, output


@linux_only
def test_the_wheel_is_found_after_opencv_has_used_its_own_opencl(python, wheel):
    pytest.importorskip("cv2")
    if not ctypes.util.find_library("OpenCL"):
        pytest.skip("this needs a system OpenCL loader")
    assert python(f"import cv2; cv2.ocl.haveOpenCL()\n{LOADED}detect()", **wheel) == (0, "")


UNDER_A_LIMIT = """
import re, resource, sys, numpy, darkcl
def leave(mib):
    used = int(re.search(r"{field}:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.{limit}, (used + (mib << 20), -1))
def outcome(work):
    try:
        work()
        print("worked")
    except darkcl.DeviceError as error:
        print("refused" if "ulimit" in str(error) else error)
from darkcl.device.device import open_device
leave(150)
outcome(open_device)
leave(900)
outcome(lambda: darkcl.load(*sys.argv[1:]).detect(numpy.zeros((8, 8, 3), "uint8")))
leave(200)
device = open_device()
outcome(lambda: device.binary(device.build("kernel void k(global int *y) {{ *y = 1; }}")))
kept = []
outcome(lambda: [kept.append(device.allocate(60 << 20)) for _ in range(4)])
"""


@linux_only
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_under_a_memory_limit_each_step_works_or_names_the_limit(python, wheel, limit, field):
    script = UNDER_A_LIMIT.format(limit=limit, field=field)
    assert python(script, **wheel) == (0, "refused\nworked\nrefused\nrefused\n")


@linux_only
class TestWithoutAHome:
    @pytest.fixture(autouse=True)
    def homeless(self, monkeypatch, tmp_path):
        def no_entry(user):
            raise KeyError(user)

        open_device()
        for name in ("HOME", "XDG_CACHE_HOME", "DARKCL_CACHE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("pwd.getpwuid", no_entry)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        cache._temporary_cache.cache_clear()
        yield
        cache._temporary_cache.cache_clear()

    @pytest.mark.parametrize("home", [None, "/dev/null/home"])
    def test_the_cache_is_a_private_temporary_folder(self, home, monkeypatch, tmp_path):
        if home:
            monkeypatch.setenv("HOME", home)
        cache.remember("value", b"payload")
        assert cache.recall("value") == b"payload"
        assert [(each.name, each.stat().st_mode & 0o777) for each in tmp_path.iterdir()] == [
            (f"darkcl-{os.geteuid()}", 0o700)
        ]

    def test_a_folder_that_others_can_write_to_is_not_used(self, tmp_path):
        (shared := tmp_path / f"darkcl-{os.geteuid()}").mkdir()
        shared.chmod(0o777)
        assert cache.cache_folder() != shared and cache.cache_folder().parent == tmp_path
