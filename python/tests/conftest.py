"""Fixtures. Tests marked `gpu` or `opencl` are skipped without the device, unless PARTITA_REQUIRE names it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import partita

ROOT = Path(__file__).parents[2]

# One source for both devices. `stall` holds a stream until `ns` have passed, then copies.
KERNELS = r"""
#ifdef __CUDACC__
extern "C" __global__ void scale(float *x, unsigned long long len, float factor) {
    unsigned long long i = blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
    if (i < len) x[i] *= factor;
}
extern "C" __global__ void stall(const float *from, float *to, unsigned long long len, unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
    for (unsigned long long i = 0; i < len; i++) to[i] = from[i];
}
struct pair { int a, b; };
extern "C" __global__ void echo(long long *out, signed char small, double real, pair two, const float *null) {
    out[0] = small, out[1] = real, out[2] = two.a, out[3] = two.b, out[4] = !null;
}
#else
#include <partita/kernel.h>
#include <unistd.h>
PARTITA_KERNEL(scale, 8, 8, 4) {
    uint64_t len = PARTITA_ARG(uint64_t, 1);
    for (uint64_t i = partita_begin(group, len); i < partita_end(group, len); i++)
        PARTITA_ARG(float *, 0)[i] *= PARTITA_ARG(float, 2);
}
PARTITA_KERNEL(stall, 8, 8, 8, 8) {
    usleep(PARTITA_ARG(uint64_t, 3) / 1000);
    for (uint64_t i = 0; i < PARTITA_ARG(uint64_t, 2); i++) PARTITA_ARG(float *, 1)[i] = PARTITA_ARG(float *, 0)[i];
}
struct pair { int a, b; };
PARTITA_KERNEL(echo, 8, 1, 8, 8, 8) {
    long long *out = PARTITA_ARG(long long *, 0);
    out[0] = PARTITA_ARG(signed char, 1), out[1] = PARTITA_ARG(double, 2);
    out[2] = PARTITA_ARG(struct pair, 3).a, out[3] = PARTITA_ARG(struct pair, 3).b, out[4] = !PARTITA_ARG(float *, 4);
}
#endif
"""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """`partita run` comes first: once this process has opened the GPU, `--gpus` rightly finds it in use."""
    items.sort(key=lambda item: item.path.name != "test_run_gpu.py")


def pytest_runtest_setup(item):
    required = os.environ.get("PARTITA_REQUIRE", "").split(",")
    if item.get_closest_marker("gpu") and "cuda" not in required and partita.device().backend != "cuda":
        pytest.skip("no NVIDIA GPU")
    is_optional = item.get_closest_marker("opencl") and "opencl" not in required
    if is_optional and not any(device.id == "opencl:0" and device.kind == "cpu" for device in partita.devices()):
        pytest.skip("opencl:0 is not PoCL")


@pytest.fixture(scope="module", params=["cpu:0", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return partita.device(request.param)


@pytest.fixture
def cpu():
    return partita.device("cpu:0")


@pytest.fixture
def stream(device):
    return device.stream()


@pytest.fixture(scope="module")
def module(device, tmp_path_factory):
    if device.backend == "cuda":
        return device.load(KERNELS)
    library = tmp_path_factory.mktemp("kernels") / "kernels.so"
    command = ["cc", "-shared", "-fPIC", "-I", ROOT / "include", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=KERNELS, text=True, check=True)
    return device.load(library)


@pytest.fixture(scope="module")
def scale(module):
    return module.kernel("scale", "float32*, uint64, float32")


@pytest.fixture(scope="module")
def slow_copy(module):
    """Queues a copy of float32 arrays that starts reading a fifth of a second late."""
    kernel = module.kernel("stall", "const float32*, float32*, uint64, uint64")
    return lambda stream, source, target: stream.launch(kernel, 1, 1, source, target, len(target), 200_000_000)


@pytest.fixture
def run_python():
    """Runs a program in a fresh interpreter, which must end cleanly, and gives the words that it printed."""

    def run(program):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(program)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run
