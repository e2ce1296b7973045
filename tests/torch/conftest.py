import pytest
import torch

import compiling
import cuda_double

collect_ignore = [] if cuda_double.MODULE else ["test_cuda_tensors.py"]


@pytest.fixture
def record():
    """What torch.compile's back end does in a test."""
    with compiling.recording() as made:
        yield made


@pytest.fixture
def process_group(monkeypatch):
    """A default group of this process alone."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()
