"""PyTorch, CuPy, Triton and cuda.core on Partita's streams and buffers."""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import partita

torch = pytest.importorskip("torch")
cupy = pytest.importorskip("cupy")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

pytestmark = pytest.mark.gpu

GROUPS = 4096
CYCLES = 300_000_000  # Of `torch.cuda._sleep`: over a tenth of a second.
WHERE = r"""
extern "C" __global__ void where(int *units) {
    long long start = clock64();
    while (clock64() - start < 20000);
    asm volatile("mov.u32 %0, %%smid;" : "=r"(units[blockIdx.x]));
}
"""


@pytest.fixture(scope="module")
def device():
    # The first use of a PyTorch kernel loads it, which waits for the device and would hide a race.
    torch.cuda._sleep(1)
    torch.zeros(1000, device="cuda").fill_(1).clone().sum().item()
    return partita.device("cuda:0")


@pytest.fixture
def small(device):
    gc.collect()
    device.whole().synchronize()
    return device.partition(16)[0]


@triton.jit
def triton_where(units):
    unit = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], dtype=tl.int32, is_pure=False, pack=1)
    tl.store(units + tl.program_id(0), unit)


def units_of_triton():
    units = torch.full((GROUPS,), -1, dtype=torch.int32, device="cuda")
    triton_where[(GROUPS,)](units)
    return set(units.tolist())


def units_of_partita(stream):
    units = stream.device.empty(GROUPS, torch.int32)
    stream.launch(stream.device.load(WHERE).kernel("where", "int32*"), GROUPS, 1024, units)
    return set(stream.download(units).tolist())


def test_every_library_stays_in_the_partition(small):
    stream = small.stream()
    own = units_of_partita(stream)
    assert len(own) == small.units
    with torch.cuda.stream(stream.torch()):
        assert units_of_triton() <= own
    with stream.cupy():
        units = cupy.full(GROUPS, -1, np.int32)
        cupy.RawKernel(WHERE, "where")((GROUPS,), (1024,), (units,))
        assert set(units.get().tolist()) == own
    assert len(units_of_triton()) > small.units


def test_backward_and_threads_stay_in_the_partition(small):
    own, seen = units_of_partita(small.stream()), []

    def train(stream):
        with torch.cuda.stream(stream.torch()):
            weight = torch.ones(64, 64, device="cuda", requires_grad=True)
            product = weight @ weight
            product.register_hook(lambda _: seen.append(units_of_triton()))
            product.sum().backward()
            return weight.grad.unique().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(train, [small.stream() for _ in range(3)])) == [[128]] * 3
    assert len(seen) == 3
    assert set().union(*seen) <= own


def test_cuda_core_takes_the_stream_protocol(small):
    core = pytest.importorskip("cuda.core")
    stream, gpu = small.stream(), core.Device(0)
    gpu.set_current()
    assert stream.__cuda_stream__() == (0, stream.handle)
    assert int(gpu.create_stream(stream).handle) == stream.handle


def test_calls_leave_the_current_context_alone(small):
    driver = pytest.importorskip("cuda.bindings.driver")

    def work():
        assert len(units_of_partita(small.stream())) == small.units
        return int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 0
    before = int(driver.cuCtxGetCurrent()[1])
    assert work() == before


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_borrowed_stream_keeps_the_units(device, library):
    gc.collect()
    device.whole().synchronize()
    borrowed = getattr(device.partition(16)[0].stream(), library)()
    gc.collect()
    assert device.free_units == device.units - 16
    del borrowed
    assert device.free_units == device.units


def test_a_handle_that_pytorch_remembers_outlives_its_partition(device):
    tensor = torch.ones(1000, device="cuda")
    tensor.record_stream(device.partition(24)[0].stream().torch())
    # More sets of units than the device keeps contexts for.
    for mask in range(1, 320):
        taken = [piece for bit, piece in enumerate(device.partition(*[1] * 9)) if mask >> bit & 1]
        device.partition("rest")
        del taken
    del tensor
    assert torch.ones(1000, device="cuda").sum().item() == 1000


def test_synchronize_and_events_cover_pytorch_work(device):
    stream, other = device.stream(), device.stream()
    with torch.cuda.stream(stream.torch()):
        tensor = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(CYCLES)
        tensor.fill_(1)
    other.handle  # noqa: B018 (lends it)
    other.wait(stream.record())
    assert not stream.is_idle()
    assert other.download(tensor).sum() == 1000
    with torch.cuda.stream(stream.torch()):
        torch.cuda._sleep(CYCLES)
    stream.synchronize()
    assert stream.torch().query()


@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter])
@pytest.mark.parametrize("producer", ["default", "new", "ours"])
@pytest.mark.parametrize("hint", ["same", "other", "none"])
def test_an_import_follows_its_producer(device, stream, hint, producer, kind):
    producers = {"default": torch.cuda.default_stream, "new": torch.cuda.Stream, "ours": stream.torch}
    with torch.cuda.stream(producers[producer]()):
        tensor = torch.zeros(1000, device="cuda").as_subclass(kind)
        torch.cuda._sleep(CYCLES)
        tensor.fill_(1)
        buffer = partita.from_dlpack(tensor, {"same": stream, "other": device.stream(), "none": None}[hint])
    assert buffer.address == tensor.data_ptr()
    assert stream.download(buffer).sum() == 1000


@pytest.mark.parametrize("same_stream", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_export_follows_queued_work(device, stream, slow_copy, library, same_stream):
    source, target = (stream.upload(np.full(1000, value, np.float32)) for value in (1, 0))
    reader = stream if same_stream else device.stream()
    with torch.cuda.stream(reader.torch()), reader.cupy():
        slow_copy(stream, source, target)
        view = {"torch": torch, "cupy": cupy}[library].from_dlpack(target)
        assert stream.is_idle() != same_stream
        assert view.tolist() == [1] * 1000
        assert partita.from_dlpack(view).address == target.address


def test_a_tensor_dropped_early_is_not_reused(device, stream, slow_copy):
    target = device.empty(1000, "float32")
    slow_copy(stream, torch.ones(1000, device="cuda"), target)
    others = [torch.zeros(1000, device="cuda") for _ in range(20)]
    assert stream.download(target).sum() == 1000
    del others


@pytest.mark.parametrize("on_partition", [False, True])
def test_an_exported_buffer_dropped_early_is_not_reused(stream, small, on_partition):
    view = torch.from_dlpack(stream.upload(np.ones(1000, np.float32)))
    with torch.cuda.stream(small.stream().torch() if on_partition else torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        copy = view.clone()
        del view
        others = [stream.upload(np.zeros(1000, np.float32)) for _ in range(20)]
        assert copy.sum().item() == 1000
    del others


def await_free_memory(size):
    deadline = time.monotonic() + 10
    while torch.cuda.mem_get_info()[0] < size:
        assert time.monotonic() < deadline


def test_exported_buffers_are_given_back(device):
    size = device.memory_bytes // 16
    for _ in range(24):
        view = torch.from_dlpack(device.empty(size, "uint8"))
        torch.cuda._sleep(CYCLES // 100)
        del view
        torch.cuda.synchronize()
    await_free_memory(12 * size)


def test_a_capture_takes_launches_and_survives_a_dropped_buffer(stream, scale):
    buffer, graph = stream.upload(np.ones(4, np.float32)), torch.cuda.CUDAGraph()
    garbage = torch.from_dlpack(stream.device.empty(1 << 30, "float32"))
    with torch.cuda.graph(graph, stream=stream.torch()):
        stream.launch(scale, 1, 4, buffer, 4, 3)
        del garbage
        with pytest.raises(partita.FailedPreconditionError, match="captured"):
            stream.synchronize()
    with torch.cuda.stream(stream.torch()):
        graph.replay()
        graph.replay()
    assert stream.download(buffer).tolist() == [9] * 4
    free = torch.cuda.mem_get_info()[0]
    stream.device.empty(1, "uint8")
    await_free_memory(free + (3 << 30))


TENSORS = {
    "large": lambda: torch.rand(5_000_003),
    "bfloat16": lambda: torch.rand(3, 5).bfloat16(),
    "bool": lambda: torch.rand(7) > 0.5,
    "scalar": lambda: torch.tensor(3),
    "empty": lambda: torch.empty(2, 0),
    "strided": lambda: torch.rand(8, 6)[::2, 1:].T,
    "broadcast": lambda: torch.rand(1, 4).expand(3, 4),
    "channels last": lambda: torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "conjugate": lambda: torch.rand(4, dtype=torch.complex64).conj(),
    "parameter": lambda: torch.nn.Parameter(torch.rand(4)),
    "pinned": lambda: torch.rand(1 << 20).pin_memory(),
}


@pytest.mark.parametrize("name", TENSORS)
def test_tensor_transfers_match_pytorch(name):
    tensor = TENSORS[name]()
    there = partita.upload(tensor)
    torch.testing.assert_close(there, tensor.cuda(), rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close(partita.download(there), tensor, rtol=0, atol=0)


def test_tensor_transfers_follow_the_current_stream(small):
    with torch.cuda.stream(small.stream().torch()):
        scratch = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(CYCLES)
        scratch.fill_(1)
        assert partita.download(scratch).sum() == 1000
        torch.cuda._sleep(CYCLES)
        scratch.fill_(2)
        del scratch
        assert partita.upload(torch.ones(1000)).sum().item() == 1000


def test_wrong_devices_and_layouts_are_named(device, stream, scale):
    on_gpu = torch.ones(4, 4, device="cuda")
    for call, error, words in [
        (lambda: partita.upload(on_gpu), partita.InvalidDeviceError, "is on cuda:0"),
        (lambda: partita.download(torch.ones(1)), partita.InvalidDeviceError, "is on cpu"),
        (lambda: partita.upload(torch.ones(1), "cpu:0"), partita.InvalidDeviceError, "not a CUDA device"),
        (lambda: partita.upload(torch.ones(2).to_sparse()), ValueError, "sparse"),
        (lambda: partita.upload(np.ones(2)), TypeError, "not ndarray"),
        (lambda: stream.upload(on_gpu), partita.InvalidDeviceError, "not in host memory"),
        (lambda: stream.launch(scale, 1, 1, np.ones(1, np.float32), 1, 1), partita.InvalidDeviceError, "cpu:0"),
        (lambda: stream.fill(on_gpu[:, :2], 0), ValueError, "not contiguous"),
        (lambda: np.asarray(device.empty(1, "int8")), partita.InvalidDeviceError, "download"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_prefill_and_decode_example_runs():
    example = Path(__file__).parents[2] / "examples" / "prefill_decode.py"
    output = subprocess.run([sys.executable, example, "--rounds", "3"], capture_output=True, text=True, check=True)
    assert "partitions" in output.stdout
