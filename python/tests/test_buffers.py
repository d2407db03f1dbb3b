"""Buffers, transfers, kernels, and arrays from NumPy."""

import struct
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import partita

DTYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64", "complex64", "complex128"]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5, 1, 7), (300_001,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_keeps_values_shape_and_dtype(stream, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
    buffer = stream.upload(array)
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == (shape, dtype, array.nbytes)
    np.testing.assert_array_equal(stream.download(buffer), array, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bool", True), ("int8", -128), ("uint64", 2**64 - 1), ("int64", -5), ("float16", 0.1), ("complex128", 1 - 2j)],
)
@pytest.mark.parametrize("length", [0, 1, 1001])
def test_fill(device, stream, dtype, value, length):
    buffer = device.empty(length, np.dtype(dtype))
    stream.fill(buffer, value)
    np.testing.assert_array_equal(stream.download(buffer), np.full(length, value, dtype))


def test_bfloat16_is_held_though_numpy_lacks_it(device, stream):
    buffer = device.empty(2, "bfloat16")
    stream.fill(buffer, 1.5)
    assert stream.download(buffer.view(2, np.uint16)).tolist() == [0x3FC0] * 2
    with pytest.raises(ValueError, match="NumPy has no bfloat16"):
        stream.download(buffer)


def test_slices_and_views_share_memory(stream):
    buffer = stream.upload(np.zeros((4, 2), np.int16))
    stream.fill(buffer[1:-1], 3)
    stream.upload(np.array([[8, 9]], np.int16), out=buffer[3:])
    assert stream.download(buffer.view(8)).tolist() == [0, 0, 3, 3, 3, 3, 8, 9]
    assert buffer[9:].shape == buffer[3:1].shape == (0, 2)


def test_copies_cross_devices(stream):
    source, target = np.arange(5.0), np.zeros(5)
    buffer = stream.device.empty(5, "float64")
    stream.copy(source, buffer)
    stream.copy(buffer, target)
    stream.synchronize()
    assert target.tolist() == source.tolist()


class Derived(np.ndarray):
    """A subclass comes in by DLPack, and a plain array by NumPy's own interface."""


by_either_protocol = pytest.mark.parametrize("kind", [np.ndarray, Derived])


@by_either_protocol
def test_numpy_shares_memory_both_ways(cpu, kind):
    array = np.zeros((2, 3), np.float32).view(kind)
    buffer = partita.from_dlpack(array)
    assert buffer.address == np.from_dlpack(buffer).ctypes.data == np.asarray(buffer).ctypes.data == array.ctypes.data
    assert not np.shares_memory(np.array(buffer), array)
    view = np.asarray(cpu.stream().upload(np.arange(100_000)))
    assert view[-1] == 99_999


@pytest.mark.parametrize("device", ["cpu:0"], indirect=True)
def test_numpy_sees_queued_work(cpu, slow_copy):
    target = partita.from_dlpack(np.zeros(4, np.float32))
    slow_copy(cpu.stream(), np.ones(4, np.float32), target)
    assert np.asarray(target).tolist() == [1] * 4


@by_either_protocol
@pytest.mark.parametrize("length", [4, 3_000_000])
def test_an_array_lives_until_its_work_ends_and_no_longer(stream, kind, length):
    gate, buffer = partita.Timeline(), stream.device.empty(length, "float64")
    array = np.arange(float(length)).view(kind)
    alive, released = weakref.ref(array), partita.Timeline()
    weakref.finalize(array, released.signal, 1)
    stream.wait(gate.at(1))
    stream.copy(array, buffer)
    del array
    assert alive() is not None
    gate.signal(1)
    released.wait(1, timeout=10)
    np.testing.assert_array_equal(stream.download(buffer), np.arange(length))


@by_either_protocol
def test_every_array_of_a_burst_is_let_go_without_a_further_call(stream, kind):
    buffer, released = stream.device.empty(1, "int64"), threading.Semaphore(0)
    for index in range(3000):
        array = np.array([index]).view(kind)
        weakref.finalize(array, released.release)
        stream.copy(array, buffer)
    del array
    assert all(released.acquire(timeout=10) for _ in range(3000))
    assert stream.download(buffer).tolist() == [2999]


def test_a_buffer_dropped_early_is_not_reused(device, slow_copy):
    maker, user = device.stream(), device.stream()
    target = device.empty(1000, "float32")
    slow_copy(user, maker.upload(np.ones(1000, np.float32)), target)
    others = [maker.upload(np.zeros(1000, np.float32)) for _ in range(20)]
    assert user.download(target).sum() == 1000
    del others


def test_a_producer_from_before_dlpack_1_is_accepted(cpu):
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

        def __dlpack_device__(self):
            return (1, 0)

    assert np.asarray(partita.from_dlpack(Old())).tolist() == [0, 1, 2]


@by_either_protocol
def test_read_only_arrays_stay_so(cpu, kind):
    frozen = np.frombuffer(bytes(16), np.float32).view(kind)
    assert cpu.stream().upload(frozen).shape == (4,)
    assert not np.from_dlpack(partita.from_dlpack(frozen)).flags.writeable


@by_either_protocol
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 5, 1)])
def test_an_imported_array_keeps_its_shape_and_dtype(shape, kind):
    buffer = partita.from_dlpack(np.full(shape, 7, np.int16).view(kind))
    assert (buffer.shape, buffer.dtype, buffer.device.id) == (shape, "int16", "cpu:0")
    assert np.asarray(buffer).tolist() == np.full(shape, 7).tolist()


def test_an_array_that_pytorch_calls_negated_is_refused(stream, monkeypatch):
    class Tensor(np.ndarray):
        def is_neg(self):
            return True

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor))
    with pytest.raises(partita.InvalidArgumentError, match="resolve_neg"):
        stream.upload(np.ones(1).view(Tensor))


def test_unusual_numpy_arrays_are_left_to_dlpack(stream):
    back = stream.download(stream.upload(np.arange(5).view(Derived)), out=np.zeros(5, int).view(Derived))
    assert back.tolist() == [0, 1, 2, 3, 4]
    for dtype in [">f4", "datetime64[s]", "S4", "i2,i2", object]:
        with pytest.raises(BufferError):
            stream.upload(np.zeros(4, dtype))


def test_a_transfer_keeps_no_hold_on_its_array(stream):
    array = np.zeros(4)
    alive = weakref.ref(array)
    stream.download(stream.upload(array), out=array)
    del array
    assert alive() is None


FROZEN = np.frombuffer(bytes(16), np.float32)
REFUSALS = {
    "dtypes differ": lambda stream, buffer: stream.upload(np.zeros(4, np.int32), out=buffer),
    "shapes differ": lambda stream, buffer: stream.download(buffer, out=np.zeros((2, 2), np.float32)),
    "not contiguous": lambda stream, buffer: stream.upload(np.zeros((2, 3)).T),
    "not aligned for float32": lambda stream, buffer: stream.upload(np.zeros(9, np.uint8)[1:].view(np.float32)),
    "not aligned for int16": lambda stream, buffer: buffer.view(16, "uint8")[1:3].view(1, "int16"),
    "read-only": lambda stream, buffer: stream.download(buffer, out=FROZEN),
    "is read-only": lambda stream, buffer: stream.fill(FROZEN, 1),
    "overlap": lambda stream, buffer: stream.copy(buffer[:3], buffer[1:]),
    "does not fit in uint8": lambda stream, buffer: stream.fill(buffer.view(16, "uint8"), -1),
    "an extent of -1": lambda stream, buffer: stream.launch(stream.device.builtin("nothing"), (1, -1), 1),
    "signals an event": lambda stream, buffer: stream.signal(stream.record()),
    "size differs": lambda stream, buffer: buffer.view(5),
    "cannot step": lambda stream, buffer: buffer[::2],
    "negative extent": lambda stream, buffer: stream.device.empty((2, -1), "int8"),
    "larger than any memory": lambda stream, buffer: stream.device.empty((2**40, 2**40), "int8"),
    "is not a dtype": lambda stream, buffer: stream.device.empty(1, np.dtype(">f4")),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_bad_input_names_its_cause_and_spares_the_stream(stream, words):
    buffer = stream.upload(np.ones(4, np.float32))
    with pytest.raises(partita.InvalidArgumentError, match=words):
        REFUSALS[words](stream, buffer)
    assert stream.download(buffer).tolist() == [1] * 4


def test_two_views_of_one_array_cannot_be_written_over_each_other(cpu):
    array = np.arange(8, dtype=np.float32)
    with pytest.raises(ValueError, match="overlap"):
        cpu.stream().copy(array[1:], array[:-1])
    with pytest.raises(ValueError, match="overlap"):
        cpu.stream().upload(array[1:], out=array[:-1])
    with pytest.raises(ValueError, match="overlap"):
        cpu.stream().download(array[1:], out=array[:-1])
    with pytest.raises(ValueError, match="overlap"):
        cpu.stream().launch(cpu.builtin("add"), 1, 1, array[:-1], array[:-1], array[1:], 7)


def test_too_much_memory_is_an_exception(device):
    with pytest.raises(partita.ResourceExhaustedError, match="cannot allocate"):
        device.empty(2**60, "uint8")


def test_arguments_arrive_as_the_signature_says(device, stream, module):
    out = device.empty(5, "int64")
    echo = module.kernel("echo", "int64*, int8, float64, bytes, const float32*")
    stream.launch(echo, (1, 1, 1), (1,), out, np.int64(-3), 12, struct.pack("ii", 5, -6), None)
    assert stream.download(out).tolist() == [-3, 12, 5, -6, 1]


def test_the_built_in_add(device, stream):
    a, total = stream.upload(np.arange(1000, dtype=np.float32)), device.empty(1000, "float32")
    stream.launch(device.builtin("add"), 4, 1, a, a, total, 1000)
    assert stream.download(total).tolist() == list(range(0, 2000, 2))


def test_the_built_in_add_cannot_leave_its_arrays(device, stream):
    add, (a, total) = device.builtin("add"), (stream.upload(np.ones(8, np.float32)) for _ in range(2))
    for args, words in [
        ((a, a, total, 2**30), "length 1073741824, but .* has 8"),
        ((a, a, total, 4), "length 4, but .* has 8"),
        ((a, a[:2], total, 8), "length 8, but .* has 2"),
        ((a, None, total, 8), "None is not one"),
        ((a[1:], total[1:], a[:-1], 7), "overlaps one of its terms"),
    ]:
        with pytest.raises(partita.InvalidArgumentError, match=words):
            stream.launch(add, 4, 1, *args)
    stream.launch(add, 4, 1, a[:4], a[:4], a[4:], 4)
    assert stream.download(a).tolist() == [1] * 4 + [2] * 4


@pytest.mark.opencl
def test_an_overlap_is_found_in_memory_without_addresses():
    device = partita.device("opencl:0")
    stream = device.stream()
    a = stream.upload(np.ones(128, np.float32))
    with pytest.raises(partita.InvalidArgumentError, match="overlaps one of its terms"):
        stream.launch(device.builtin("add"), 96, 1, a[:96], a[:96], a[32:], 96)


def test_a_bad_launch_names_the_argument(device, stream, scale):
    good = device.empty(4, "float32")
    for args, error, words in [
        ((good, 4), ValueError, "takes 3 arguments, but got 2"),
        ((device.empty(4, "int32"), 4, 1), ValueError, "argument 0 of `scale`: expected the dtype float32"),
        ((FROZEN, 4, 1), ValueError, "argument 0 .* read-only"),
        (([1.0], 1, 1), TypeError, "argument 0 .* not list"),
        ((good, -1, 1), ValueError, "argument 1 .* does not fit in uint64"),
        ((good, 4.0, 1), TypeError, "argument 1 .*float"),
        ((good, 4, "2"), TypeError, "argument 2 .*str"),
    ]:
        with pytest.raises(error, match=words):
            stream.launch(scale, 1, 1, *args)
    with pytest.raises(ValueError, match="1 to 3 dimensions"):
        stream.launch(scale, (1, 1, 1, 1), 1, good, 4, 1)


@pytest.mark.parametrize("signature", ["float32*, uint64", "float32*, uint32, float32"])
def test_a_wrong_signature_is_refused(module, signature):
    with pytest.raises(ValueError, match=r"\[8, 8, 4\] bytes"):
        module.kernel("scale", signature)


def test_code_that_does_not_load_says_why(device, tmp_path):
    with pytest.raises(partita.CompileError, match="nonsense"):
        device.load("nonsense" if device.backend == "cuda" else tmp_path / "nonsense.so")
