"""PyTorch's tensors on a real GPU. Run with: python -m unittest discover -s tests/gpu"""

import unittest

import matfuse as mf

try:
    import torch
    from torch.nn import functional
except ImportError:
    raise unittest.SkipTest("PyTorch is not installed") from None
if not torch.cuda.is_available():
    raise unittest.SkipTest("needs hardware: a GPU, and a PyTorch that is built for CUDA")

DEVICE = "cuda"
DELAY = 200_000_000  # GPU cycles: far longer than the host takes to queue a test's work
TYPES = "float32 float64 float16 bfloat16 complex64 complex128"
PRODUCTS = {
    "mm": [(24, 16), (16, 40)],
    "bmm": [(3, 5, 7), (3, 7, 9)],
    "matmul": [(2, 1, 5, 7), (3, 7, 9)],
    "mv": [(5, 7), (7,)],
    "dot": [(7,), (7,)],
    "vdot": [(7,), (7,)],
    "addmm": [(40,), (24, 16), (16, 40)],
    "baddbmm": [(3, 5, 9), (3, 5, 7), (3, 7, 9)],
    "addbmm": [(5, 9), (3, 5, 7), (3, 7, 9)],
    "addmv": [(5,), (5, 7), (7,)],
}


def setUpModule():
    torch.manual_seed(0)


def integers(*shape, dtype=torch.float32):
    """Small enough that every sum here is exact, in any order and in bfloat16."""
    if dtype.is_complex:
        return torch.complex(integers(*shape), integers(*shape)).to(dtype)
    return torch.randint(-2, 3, shape, device=DEVICE).to(dtype)


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


class Values(unittest.TestCase):
    def test_products(self):
        for name, shapes in PRODUCTS.items():
            for dtype in TYPES.split():
                with self.subTest(name=name, dtype=dtype):
                    tensors = [integers(*shape, dtype=getattr(torch, dtype)) for shape in shapes]
                    assert_same(getattr(mf, name)(*tensors), getattr(torch, name)(*tensors))

    def test_views_and_lazy_bits(self):
        a, b = (integers(16, 16, dtype=torch.complex64) for _ in range(2))
        for view in (a.T, a.conj(), a.mH, a[::2], torch._neg_view(a), a[0].expand(4, 16)):
            assert_same(mf.mm(view, b), view @ b)

    def test_fused_linear(self):
        x, weight, bias = integers(2, 24, 32), integers(40, 32), integers(40)
        plain = functional.linear(x, weight, bias)
        assert_same(mf.linear(x, weight, bias, activation="relu"), plain.relu())
        expected = functional.gelu(plain, approximate="tanh")
        result = mf.linear(x, weight, bias, activation="gelu_tanh")
        torch.testing.assert_close(result, expected)
        result = mf.linear(x, weight, bias, activation="silu", gate=plain, residual=bias)
        torch.testing.assert_close(result, functional.silu(plain) * plain + bias)

    def test_very_tall_inputs_and_long_batches(self):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            with self.subTest(dtype=dtype):
                shapes = (655360, 10), (10, 10), (10,), (70000, 4, 4)
                x, weight, bias, batch = (integers(*shape, dtype=dtype) for shape in shapes)
                assert_same(mf.linear(x, weight, bias), x @ weight.T + bias)
                assert_same(mf.bmm(batch, batch), batch @ batch)

    def test_eight_bit_products(self):
        a, b = integers(5, 7), integers(7, 9)
        assert_same(mf.int_mm(a.to(torch.int8), b.to(torch.int8)), (a @ b).int())
        a8, b8 = a.to(torch.float8_e4m3fn), b.to(torch.float8_e5m2)
        scale = torch.tensor(4.0, device=DEVICE)
        result, amax = mf.scaled_mm(a8, b8, 0.5, scale, out_dtype=torch.float32, return_amax=True)
        assert_same(result, 2 * a @ b)
        assert_same(amax, result.abs().max())

    def test_pointwise(self):
        a, b, c = integers(33, 65).T, integers(65, 33), integers(33)
        assert_same(mf.addcmul(a, b, c, value=2), torch.addcmul(a, b, c, value=2))
        assert_same(mf.sub(3, a), 3 - a)
        assert_same(mf.mul(torch.tensor(2.0, device="cpu"), a), 2 * a)
        assert_same(mf.cast(a, torch.bfloat16), a.bfloat16())
        torch.testing.assert_close(mf.gelu(a), functional.gelu(a))
        expected = b + c
        assert mf.add_(b, c) is b
        assert_same(b, expected)

    def test_tf32_is_off_by_default(self):
        a = torch.full((256, 256), 1 + 2**-20, device=DEVICE)
        assert_same(mf.mm(a, torch.eye(256, device=DEVICE)), a)


class Streams(unittest.TestCase):
    def test_a_call_follows_the_current_stream_and_does_not_wait(self):
        a, b, late = integers(64, 64), integers(64, 64), torch.zeros(64, 64, device=DEVICE)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            # The first run loads kernels and allocates, which may wait.
            for cycles in (1, DELAY):
                late.zero_()
                side.synchronize()
                torch.cuda._sleep(cycles)
                late.copy_(a)
                result = mf.mul(mf.mm(late, b), 2)
            assert not side.query()
        side.synchronize()
        assert_same(result, 2 * a @ b)

    def test_graph_capture(self):
        x, weight, bias = integers(24, 32), integers(40, 32), integers(40)

        def layer():
            hidden = mf.linear(x, weight, bias, activation="relu")
            return mf.mv(mf.addcmul(hidden, hidden, bias)[:, ::2], bias[::2])

        layer()  # cuBLAS cannot start during a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = layer()
        for _ in range(2):
            x.copy_(integers(24, 32))
            graph.replay()
            hidden = functional.linear(x, weight, bias).relu()
            assert_same(result, torch.addcmul(hidden, hidden, bias)[:, ::2] @ bias[::2])

    def test_every_device(self):
        for index in range(torch.cuda.device_count()):
            a = integers(8, 8).to(f"{DEVICE}:{index}")
            assert_same(mf.mm(a, a), a @ a)
            assert torch.cuda.current_device() == 0
