import pytest

import compiling
import cuda_double

collect_ignore = [] if cuda_double.MODULE else ["test_cuda_tensors.py"]


@pytest.fixture
def record():
    """What torch.compile's back end does in a test."""
    with compiling.recording() as made:
        yield made
