"""PyTorch's tensors as operands."""

import pytest

import partita

torch = pytest.importorskip("torch")

KINDS = pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter])


@KINDS
def test_a_tensor_is_used_in_place(device, stream, scale, kind):
    whole = torch.arange(6.0, device=device.id)
    stream.launch(scale, 1, 3, whole[2:5].as_subclass(kind), 3, 10)
    stream.synchronize()
    assert whole.tolist() == [0, 1, 20, 30, 40, 5]


@KINDS
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda tensor: tensor.conj().imag, partita.InvalidArgumentError, "resolve_neg"),
        (torch.Tensor.conj, BufferError, "conjugate"),
        (torch.Tensor.requires_grad_, BufferError, "detach"),
    ],
)
def test_a_tensor_that_is_more_than_its_memory_is_refused(device, stream, kind, change, error, words):
    tensor = change(torch.tensor([1 + 2j], device=device.id)).as_subclass(kind)
    with pytest.raises(error, match=words):
        stream.fill(tensor, 0)
