"""Programs of one old operator: its kind, the shapes of its inputs, and its attributes."""

from itertools import product

# Square matrices fit whatever the flags, and so show a flag that is dropped.
FACTORS = [
    ((4, 4), (4, 4)),
    ((3, 4), (4, 5)),
    ((2, 4, 4), (4, 4)),
    ((4, 4), (2, 3, 4, 4)),
    ((2, 3, 4, 4), (2, 3, 4, 4)),
    ((1, 4, 4), (2, 4, 4)),
    ((2, 4, 4), (1, 4, 4)),
    ((3, 4, 4), (2, 3, 4, 4)),
    ((4,), (4,)),
    ((1,), (1,)),
    ((3,), (4,)),
    ((4,), (4, 4)),
    ((4,), (1, 5)),
    ((4,), (4, 1)),
    ((4, 4), (4,)),
    ((5, 1), (4,)),
    ((1, 4), (4,)),
    ((4,), (2, 4, 4)),
    ((4,), (2, 1, 5)),
    ((2, 4, 4), (4,)),
    ((2, 5, 1), (4,)),
]
FLAGS = list(product((False, True), repeat=2))
ALL = [
    *(
        ("matmul", {"X": x, "Y": y}, {"transpose_X": first, "transpose_Y": second, "alpha": -0.3})
        for (x, y), (first, second) in product(FACTORS, FLAGS)
    ),
    *(
        ("matmul_v2", {"X": x, "Y": y}, {"trans_x": first, "trans_y": second})
        for (x, y), (first, second) in product(FACTORS, FLAGS)
    ),
    ("mul", {"X": (2, 3, 4), "Y": (12, 5)}, {}),
    ("mul", {"X": (2, 3, 4), "Y": (2, 2, 5, 2)}, {"x_num_col_dims": 2, "y_num_col_dims": 2}),
    ("fc", {"Input": (2, 3, 4), "W": (12, 5)}, {}),
    ("fc", {"Input": (2, 3, 4), "W": (4, 5), "Bias": (1, 5)}, {"in_num_col_dims": 2}),
    ("fc", {"Input": (6, 4), "W": (4, 5), "Bias": (5,)}, {"activation_type": "relu"}),
    *(("elementwise_sub", {"X": (3, 3, 3), "Y": (3,)}, {"axis": axis}) for axis in (-1, 0, 1, 2)),
    *(("elementwise_div", {"X": (3, 3), "Y": (3, 3, 3)}, {"axis": axis}) for axis in (-1, 0, 1)),
    ("elementwise_add", {"X": (2, 3, 4), "Y": (3, 1)}, {"axis": 1}),
    ("elementwise_mul", {"X": (2, 3, 4), "Y": (3,)}, {"axis": 0}),
    ("scale", {"X": (5,), "ScaleTensor": (1,)}, {"scale": 9.0, "bias": 2.0}),
    ("scale", {"X": (5,)}, {"scale": 9.0, "bias": 2.0, "bias_after_scale": False}),
    *((kind, {"X": (99,)}, {}) for kind in ("leaky_relu", "hard_sigmoid", "softplus", "elu")),
    ("flatten2", {"X": (2, 3, 4)}, {"axis": 2}),
    ("expand", {"X": (2, 3)}, {"expand_times": [2, 3]}),
]


def name(kind, shapes, attributes):
    words = ["x".join(map(str, shape)) for shape in shapes.values()]
    return "-".join([kind, *words, *map(str, attributes.values())]).replace(" ", "")


CASES = {name(*case): case for case in ALL}
