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


@pytest.fixture(autouse=True)
def leave_autocast():
    """With any back end, a compiled graph that raises stays nested in its autocast block. Autocast
    then never drops its copies of the weights, so no later test could train under it."""
    yield
    for _ in range(torch.autocast_increment_nesting()):
        torch.autocast_decrement_nesting()
    torch.clear_autocast_cache()
