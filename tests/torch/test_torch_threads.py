"""on_torch_threads(): an operator that runs, and makes its result, as PyTorch's do."""

import pytest
import torch

import matfuse as mf
from matfuse.torch._threads import on_torch_threads


def test_the_result_is_an_ordinary_tensor_whatever_the_arguments_are():
    weight = torch.arange(12.0).view(3, 4)
    result = on_torch_threads(mf.unpack)(on_torch_threads(mf.pack)(weight))
    assert type(result) is torch.Tensor
    assert torch.equal(result, weight)
    assert result._base is None
    assert torch.equal(result.resize_(100)[:12], weight.flatten())


def test_only_an_operator_is_taken():
    with pytest.raises(TypeError, match="not one of matfuse's operators"):
        on_torch_threads(mf.get_num_threads)
