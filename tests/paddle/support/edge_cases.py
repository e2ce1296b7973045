"""Expressions at the edges of Paddle's operators, and the arrays that they name."""

import numpy as np

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min

ARRAYS = {
    "x": np.float32([[1, 2, 3], [4, -5, 7]]),
    "open": np.float32([[1, 2, 3], [4, -5, 7]]),
    "open3": np.float32([[[1, 2, 3], [4, -5, 7]]]),
    "w": np.float32([[1, 2], [3, 4], [5, 6]]),
    "v": np.float32([1, 2, 3]),
    "row": np.float32([1, 2]),
    "square": np.float32([[1, 2], [3, 4]]),
    "nans": np.float32([[NAN, 1], [INF, 2]]),
    "gaps": np.float32([[NAN, NAN, NAN], [NAN, -INF, -3], [1, NAN, INF], [-INF, LOWEST, NAN]]),
    "t": np.arange(12, dtype=np.float32).reshape(2, 2, 3),
    "u": np.arange(12, dtype=np.float32).reshape(2, 3, 2),
    # Their mean is 2, but that of the rounded means of their rows is not.
    "thirds": np.float32([[0, 0, 1], [0, 0, 1000], [0, 0, -983]]),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "halves": np.float16([60000, 60000, -60000]),
    "doubles": np.float64([0.1, 1e-10, -3.3]),
    "i32": np.int32([[1, -7, 2**31 - 1], [5, 2**31 - 1, 3]]),
    "seven": np.array(7, np.int32),
    "i16": np.int16([30000, 30000]),
    "u8": np.uint8([200, 100, 3]),
    "back": np.int64([-1, 0, -2]),
    "picks": np.int64([1, 0, 1]),
    "pairs": np.int32([[0, 2], [-1, 1], [1, -3]]),
}
# The first size of each of these is left open in the program.
OPEN = ("open", "open3")
LENGTH = "paddle.shape(open)[0]"

EXACT = [
    "paddle.sum(x.max() > 0) + paddle.sum(x.min() < 0)",
    "seven.sum(), seven.all(), scalar.any(), scalar.mean(), scalar.min(), scalar.sum(-1)",
    "scalar.argmax(), scalar.argmax(0), scalar.argmax(-1, keepdim=True)",
    "gaps.argmax(0), gaps.argmax(1), gaps.argmax(), gaps.astype('float64').argmax(1), i32.argmax()",
    "F.relu(gaps), F.relu(gaps.astype('float64')), F.relu(nans @ square + row)",
    "scalar.cumsum(), scalar.cumsum(0)",
    "i16.sum(), i32.sum(), i32.sum(1, dtype='int32'), (x * 0.5).sum(dtype='int64')",
    "thirds.mean(), thirds.unsqueeze(1).tile([1, 2, 1]).mean([0, 2], keepdim=True)",
    "paddle.arange(0.5, 5.5, 1.5, dtype='int64'), paddle.arange(0, 5.5, 1, dtype='int32')",
    "paddle.arange(5, -3, -3), paddle.arange(2**53, 2**53 + 4)",
    f"paddle.arange({LENGTH}, dtype='float32'), paddle.arange({LENGTH}, -2, -3)",
    "(paddle.shape(open) * 200).astype('uint8').astype('int64')",
    "paddle.shape(open).astype('float32'), paddle.numel(open), paddle.numel(scalar)",
    "paddle.eye(2), paddle.eye(2, 3, 'int32'), paddle.eye(paddle.shape(open)[:1], 3)",
    "paddle.addmm(row, x, w), paddle.addmm(square[:, :1], x, w, 0.5, -2.0)",
    "paddle.addmm(nans, x, w, 0.0, 2.0), paddle.addmm(row, nans, nans, 0.5, 0.0)",
    "paddle.mv(open, v), paddle.dot(v, v), paddle.dot(open, open), paddle.dot(i32, i32)",
    "paddle.einsum('ii', square), paddle.einsum('ii->i', square)",
    "paddle.einsum('ij->', x), paddle.einsum('ijk->ki', t), paddle.einsum('i,j', v, row)",
    "paddle.einsum('...j,jk', t, w), paddle.einsum('...ij,...jk->...ki', t, w)",
    "paddle.einsum('ij,kl->lj', x, w), paddle.einsum('ij,ij->ij', open, x)",
    "paddle.einsum('ij,jk,kl->il', x, w, square), paddle.einsum('ij,ik->jk', open, x)",
    "paddle.split(open, 2), paddle.split(open, [1, -1])",
    "paddle.norm(x, 1), paddle.norm(x, 1, keepdim=True), paddle.var(open, 1), paddle.std(open)",
    "open[picks], open[:, picks], open[picks, picks], t[picks, picks, picks], t[picks, :, picks]",
    "paddle.gather_nd(t, picks), paddle.broadcast_tensors([open, v.unsqueeze(0)])",
]
REFUSED_BY_BOTH = [
    "paddle.split(open, 3)",
    "paddle.split(open, [1, 2])",
    "paddle.split(open, [3, -1])",
    "paddle.bmm(open3, u)",
    "paddle.clip(x, 3, 1)",
    "paddle.gather(row, back - 1)",
    "F.embedding(back, w)",
    "paddle.gather_nd(square, pairs[:1])",
]
ROUNDED = [
    "paddle.arange(1, 1.3, 0.1, dtype='float32'), paddle.arange(1, 1.3, 0.1, dtype='float64')",
    "paddle.arange(0, 0.3, 0.1, dtype='float32'), paddle.arange(0.3, 0, -0.1, dtype='float32')",
    "x + doubles, x + halves, i32 * 0.5, scalar + doubles",
]
# Paddle 2 writes no cast for these, and then refuses to run them.
MIXED = ["paddle.maximum(x, doubles)", "paddle.less_than(seven, back)"]
# These are exact too, but only Paddle 3 runs them.
NEWER = [
    "u8.sum(), (empty > 0).any(0), (empty > 0).all(), paddle.arange(5, 1)",
    "paddle.add_n([halves[0], halves[1], halves[2]])",
    "paddle.gather(open, back), paddle.gather(x, back.astype('int32'), 1)",
    "paddle.gather(v, back[0]), paddle.index_select(x, back, 1)",
    f"paddle.gather_nd(open, pairs), open[back], open[paddle.arange({LENGTH}), back[:2]]",
    "paddle.baddbmm(square, t, u, 0.5, 2.0), paddle.baddbmm(nans.unsqueeze(0), t, u, 0.0)",
    "paddle.einsum('ij,jk', x[:, :1], w), paddle.einsum('bij,bjk->bik', open3, u)",
    # What Paddle's builds for GPUs export for var, std and linear.
    "ops.var(open, [1], False, True, 1.0), ops.std(open, [], True, True, 1.0)",
    "ops.var(x, [1], False, True, 3.0), ops.var(scalar, [], False, False, 0.0)",
    "ops.linear_v2(t, w, row, False), ops.linear_v2(v, x, row, True)",
]
REFUSED = REFUSED_BY_BOTH + MIXED
EDGES = {"2": EXACT + ROUNDED + REFUSED, "3": EXACT + ROUNDED + REFUSED_BY_BOTH + NEWER}
