"""CuPy's arrays on a real GPU, alone and beside PyTorch's tensors."""

import unittest

import numpy as np

import matfuse as mf

try:
    import cupy
except ImportError:
    raise unittest.SkipTest("CuPy is not installed") from None
if not cupy.cuda.is_available():
    raise unittest.SkipTest("needs hardware: a GPU")
try:
    import torch
except ImportError:
    torch = None

# Small integers, so that the sums are exact.
A, B, C = np.random.default_rng(0).integers(-2, 3, (3, 64, 64)).astype(np.float32)
DELAY = 200_000_000  # GPU cycles: far longer than the host takes to queue a test's work


def assert_same(result, expected):
    assert type(result) is cupy.ndarray
    np.testing.assert_array_equal(result.get(), expected, strict=True)


class Alone(unittest.TestCase):
    def test_values(self):
        for dtype in ("float16", "float32", "float64", "complex64", "complex128"):
            with self.subTest(dtype=dtype):
                a, b, c = (host.astype(dtype) for host in (A, B, C))
                x, y, z = map(cupy.asarray, (a, b, c))
                assert_same(mf.addmm(z, x.T, y, alpha=2), c + 2 * a.T @ b)
                assert_same(mf.dot(x[0], y[:, 1]), a[0] @ b[:, 1])
                assert_same(mf.addcmul(x.T, y.T, z[0]), a.T + b.T * c[0])
                assert_same(mf.mul_(z, 2), 2 * c)

    def test_a_side_stream_and_its_capture(self):
        with cupy.cuda.Stream(non_blocking=True) as side:
            a, b, out = map(cupy.asarray, (A, B, C))
            assert_same(mf.mm(a, b), A @ B)
            side.begin_capture()
            mf.mm(a, b, out=out)
            graph = side.end_capture()
            assert_same(out, C)  # so the work went on the stream that was captured
            graph.launch(side)
            assert_same(out, A @ B)


@unittest.skipUnless(torch and torch.cuda.is_available(), "PyTorch for CUDA is not installed")
class BesidePyTorch(unittest.TestCase):
    def test_each_stream_waits_for_the_other(self):
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            a, b, out = torch.from_numpy(A).cuda(), cupy.asarray(B), cupy.asarray(C)
            # The first run loads kernels, which may wait and so hide a missing order.
            for factor in (1, 2):
                torch.cuda._sleep(DELAY)
                assert_same(mf.mm(a * factor, b, out=out), factor * A @ B)
                torch.cuda._sleep(DELAY)
                assert_same(mf.mm(b, a * -factor), -factor * B @ A)
