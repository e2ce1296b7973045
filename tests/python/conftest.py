import pytest
from hypothesis import HealthCheck, settings

import cuda_double
import matfuse as mf

collect_ignore = [] if cuda_double.MODULE else ["test_cuda.py"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def restore_settings():
    yield
    mf.set_num_threads(0)
    mf.set_reproducible(False)
    mf.set_flush_denormal(False)
    mf.set_allow_tf32(False)
    mf.set_allow_narrow_sums(False)
