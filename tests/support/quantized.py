"""Random quantised weights, each with its values as worked out without matfuse."""

import gguf
import numpy as np

import matfuse as mf

# Where each format's blocks have float16 numbers. Any other byte may have any value.
HALVES_AT = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q4_K": [0, 2],
    "q5_K": [0, 2],
    "q6_K": [208],
    "iq4_nl": [0],
    "mxfp4": [],
}
BLOCK_FORMATS = list(HALVES_AT)
FORMATS = [*BLOCK_FORMATS, *(f"codes{bits}" for bits in range(2, 9)), "int8", "int4"]


def gguf_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def block_length(name):
    """What in_features must be a multiple of."""
    return gguf.GGML_QUANT_SIZES[gguf_type(name)][0] if name in BLOCK_FORMATS else 1


def random_blocks(name, n, k, *, any_scale=False, seed=0):
    """Blocks and their values. Scales are like a model's or, with `any_scale`, just finite."""
    random = np.random.default_rng(seed)
    length, size = gguf.GGML_QUANT_SIZES[gguf_type(name)]
    blocks = random.integers(0, 256, (n, k // length, size), np.uint8)
    for place in HALVES_AT[name]:
        halves = blocks[..., place : place + 2].view(np.float16)
        if any_scale:
            halves[~np.isfinite(halves)] = 0
        else:
            halves[...] = random.normal(0, 0.01, halves.shape)
    if name == "mxfp4":  # whose first byte is an exponent. From 253 on, a weight can overflow.
        blocks[..., 0] = random.integers(*((0, 253) if any_scale else (118, 126)), blocks.shape[:2])
    blocks = blocks.reshape(n, k // length * size)
    return blocks, gguf.quants.dequantize(blocks, gguf_type(name))


def random_codes(bits, n, k, group, *, seed=0):
    """Codes, float16 scales and whole zero points."""
    random = np.random.default_rng(seed)
    groups = (n, -(-k // group))
    return (
        random.integers(0, 2**bits, (n, k), np.uint8),
        random.normal(0, 0.01, groups).astype(np.float16),
        random.integers(0, 2**bits, groups, np.uint8),
    )


def values_of_codes(codes, scales, zero_points, group):
    """In float64."""
    groups = np.arange(codes.shape[1]) // group
    scales, zero_points = (np.asarray(x, np.float64)[:, groups] for x in (scales, zero_points))
    return (codes - zero_points) * scales


def random_weight(name, n, k, *, seed=0, **options):
    """A packed weight in any of FORMATS, and its values. Only those of our own two are unpack's."""
    if name in BLOCK_FORMATS:
        blocks, values = random_blocks(name, n, k, seed=seed)
        return mf.pack_blocks(blocks, name, **options), values
    if name.startswith("codes"):
        bits = int(name.removeprefix("codes"))
        parts = random_codes(bits, n, k, 64, seed=seed)
        packed = mf.pack_codes(*parts, bits=bits, group_size=64, **options)
        return packed, values_of_codes(*parts, 64).astype(np.float32)
    weight = np.random.default_rng(seed).standard_normal((n, k), np.float32)
    packed = mf.pack(weight, quantize=name, **options)
    return packed, mf.unpack(packed)
