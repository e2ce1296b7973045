"""The table of operators, for both formats.

A row has an operator's kinds, its translation, and one word for each of that function's
parameters after the graph. A word lists where the argument may come from, and the first that is
there wins: an input's slot, which in PIR is a digit, or an attribute. Further words, in brackets,
are attributes that cannot change the result. Any other input or attribute is refused.
"""

from typing import Any, NamedTuple

from matfuse.graph import Graph
from matfuse.paddle import _arithmetic as ar
from matfuse.paddle import _layers as layers
from matfuse.paddle import _products as products
from matfuse.paddle import _reductions as reductions
from matfuse.paddle import _tensors as tensors
from matfuse.paddle import _views as views
from matfuse.paddle._einsum import einsum

X = "X|0"
XY = "X|0 Y|1"
ALIGNED = f"{XY} axis"
REDUCED = f"{X} AxisTensor|AxisTensorList|1|dim|axis keep_dim|keepdim reduce_all out_dtype|dtype"
ADDED = "Input|0 X|1 Y|2 Beta|beta Alpha|alpha"
SPREAD = "0 axis keepdim correction (unbiased)"
SHAPE = "ShapeTensor|ShapeTensorList"
NUMBER = "ValueTensor|str_value|value"
VALUES = "values|fp32_values|fp64_values|int32_values|int64_values|bool_values"
SLICED = (
    "Input|0 axes StartsTensor|StartsTensorList|1|starts EndsTensor|EndsTensorList|2|ends "
    "decrease_axis StridesTensor|StridesTensorList|3|strides (infer_flags)"
)

# A kind that starts with "." is PIR's, and one that starts with "*" is in both formats.
ROWS: list[tuple[str, ar.Translation, str]] = [
    ("matmul", products.legacy_matmul, f"{XY} transpose_X transpose_Y alpha"),
    ("matmul_v2 .matmul", products.matmul, f"{XY} trans_x|transpose_x trans_y|transpose_y"),
    ("mul .matmul_with_flatten", products.mul, f"{XY} x_num_col_dims y_num_col_dims"),
    ("*fc", products.fc, "Input|0 W|1 Bias|2 in_num_col_dims activation_type"),
    (".linear_v2", products.linear, "0 1 2 transpose_weight"),
    ("*bmm", products.bmm, XY),
    ("*mv", products.mv, f"{X} Vec|1"),
    ("*dot", products.dot, XY),
    ("*addmm", products.addmm, ADDED),
    ("*baddbmm", products.baddbmm, ADDED),
    ("*einsum", einsum, "Operands|0 equation"),
    # Layers
    ("lookup_table_v2 .embedding", layers.embedding, "Ids|0 W|1 padding_idx"),
    ("lookup_table", layers.lookup_table, "Ids W padding_idx"),
    ("one_hot_v2 .one_hot", layers.one_hot, f"{X} depth_tensor|1|depth dtype"),
    ("*softmax", layers.softmax, f"{X} axis (data_format)"),
    ("*log_softmax", layers.log_softmax, f"{X} axis"),
    ("*layer_norm", layers.layer_norm, f"{X} Scale|1 Bias|2 begin_norm_axis epsilon"),
    (
        "*batch_norm .batch_norm_",
        layers.batch_norm,
        (
            f"{X} Mean|1 Variance|2 Scale|3 Bias|4 epsilon data_layout|data_format is_test "
            "use_global_stats trainable_statistics (momentum) (MomentumTensor)"
        ),
    ),
    ("*prelu", layers.prelu, f"{X} Alpha|1 mode data_format"),
    (
        "*dropout",
        layers.dropout,
        f"{X} 2|dropout_prob|p is_test dropout_implementation|mode (seed) (fix_seed) (Seed) (1)",
    ),
    # Arithmetic
    ("elementwise_add .add", ar.add, ALIGNED),
    ("elementwise_sub .subtract", ar.subtract, ALIGNED),
    ("elementwise_mul .multiply", ar.multiply, ALIGNED),
    ("elementwise_div .divide", ar.divide, ALIGNED),
    ("elementwise_pow .elementwise_pow", ar.power, ALIGNED),
    ("elementwise_min .minimum", ar.minimum, ALIGNED),
    ("elementwise_max .maximum", ar.maximum, ALIGNED),
    ("elementwise_floordiv .floor_divide", ar.floor_divide, ALIGNED),
    ("elementwise_mod .remainder", ar.remainder, ALIGNED),
    ("sum .add_n", ar.add_all, X),
    ("*scale", ar.scale, f"{X} ScaleTensor|1|scale bias bias_after_scale"),
    ("*pow", ar.raise_to, f"{X} FactorTensor|factor|y"),
    ("*cast", tensors.cast, f"{X} out_dtype|dtype"),
    ("*exp", ar.unary(Graph.exp), X),
    ("*log", ar.unary(Graph.log), X),
    ("*erf", ar.unary(Graph.erf), X),
    ("*rsqrt", ar.unary(Graph.rsqrt), X),
    ("*sin", ar.unary(Graph.sin), X),
    ("*cos", ar.unary(Graph.cos), X),
    ("*reciprocal", ar.unary(lambda _, x: 1 / x), X),
    ("*square", ar.square, X),
    ("*abs", ar.absolute, X),
    # Activations
    ("*relu", ar.activation("relu_fmax"), X),
    *((f"*{name}", ar.activation(name), X) for name in ("sigmoid", "tanh", "silu", "sqrt")),
    ("*gelu", ar.gelu, f"{X} approximate"),
    ("*leaky_relu", ar.leaky_relu, f"{X} alpha|negative_slope"),
    ("*swish", ar.swish, f"{X} beta"),
    ("*relu6", ar.relu6, f"{X} threshold"),
    ("*mish", ar.mish, f"{X} threshold|lambda"),
    ("hard_sigmoid .hardsigmoid", ar.hard_sigmoid, f"{X} slope offset"),
    ("hard_swish .hardswish", ar.hard_swish, f"{X} threshold scale offset"),
    ("*clip brelu .hardtanh", ar.clip, f"{X} Min|1|min|t_min Max|2|max|t_max"),
    ("*softplus", ar.softplus, f"{X} beta threshold"),
    ("*softsign", ar.softsign, X),
    ("*elu", ar.elu, f"{X} alpha"),
    (".swiglu", ar.swiglu, "0 1"),
    # Truth values
    ("*equal", ar.binary("equal"), ALIGNED),
    ("*not_equal", ar.binary("not_equal"), ALIGNED),
    ("*less_than", ar.binary("less"), ALIGNED),
    ("*less_equal", ar.binary("less_equal"), ALIGNED),
    ("*greater_than", ar.binary("greater"), ALIGNED),
    ("*greater_equal", ar.binary("greater_equal"), ALIGNED),
    ("*logical_and", ar.logical("minimum"), XY),
    ("*logical_or", ar.logical("maximum"), XY),
    ("*logical_not", ar.logical_not, X),
    ("*bitwise_and", ar.bitwise("minimum"), XY),
    ("*bitwise_or", ar.bitwise("maximum"), XY),
    ("*bitwise_not", ar.bitwise_not, X),
    ("*where", ar.where, "Condition|0 X|1 Y|2"),
    (".masked_fill", ar.masked_fill, "0 1 2"),
    # Reductions
    ("reduce_sum .sum", reductions.total, REDUCED),
    ("reduce_mean .mean", reductions.mean, REDUCED),
    ("reduce_max .max", reductions.largest, REDUCED),
    ("reduce_min .min", reductions.least, REDUCED),
    ("reduce_any .any", reductions.any_true, REDUCED),
    ("reduce_all .all", reductions.all_true, REDUCED),
    ("arg_max .argmax", reductions.argmax, f"{X} 1|axis keepdims flatten dtype"),
    ("*cumsum", reductions.cumsum, f"{X} 1|axis flatten"),
    ("*p_norm", reductions.p_norm, f"{X} porder axis keepdim asvector (epsilon)"),
    (".var", reductions.variance, SPREAD),
    (".std", reductions.deviation, SPREAD),
    # New tensors
    ("*shape", views.shape32, "Input|0"),
    (".shape64", views.shape64, "0"),
    ("size .numel", views.count_elements, "Input|0"),
    ("*eye", views.eye, "0|num_rows 1|num_columns dtype"),
    ("fill_constant .full", views.full, f"{SHAPE}|shape {NUMBER} dtype"),
    (".full_with_tensor", views.full, "1 0 dtype"),
    ("fill_any_like .full_like", views.full_like, f"{X} 1|value dtype"),
    (
        "fill_constant_batch_size_like .full_batch_size_like",
        views.full_batch,
        f"Input|0 shape {NUMBER} dtype input_dim_idx output_dim_idx",
    ),
    (".full_int_array", views.literal, "dtype value"),
    ("*assign_value .assign_value_", views.assign_value, f"dtype {VALUES} shape 0"),
    ("range .arange", views.arange, "Start|0 End|1 Step|2 dtype"),
    # Views and selections
    ("*assign", views.identity, X),
    ("reshape2 *reshape", views.reshape, f"{X} ShapeTensor|Shape|1|shape"),
    ("flatten_contiguous_range .flatten", views.flatten, f"{X} start_axis stop_axis"),
    ("flatten2 flatten", views.flatten_to_matrix, "X axis"),
    ("squeeze2 *squeeze", views.squeeze, f"{X} 1|axes"),
    ("unsqueeze2 *unsqueeze", views.unsqueeze, f"{X} AxesTensor|AxesTensorList|1|axes"),
    ("transpose2 *transpose", views.transpose, f"{X} axis|perm (data_format)"),
    ("expand_v2 .expand", views.expand, f"{X} Shape|expand_shapes_tensor|1|shape"),
    ("expand_as_v2 .expand_as", views.expand_as, f"{XY}|target_tensor target_shape"),
    ("*broadcast_tensors", views.broadcast_all, X),
    ("*tile", views.tile, f"{X} RepeatTimes|repeat_times_tensor|1|repeat_times"),
    ("expand", views.tile, "X ExpandTimes|expand_times_tensor|expand_times"),
    ("*slice *strided_slice", views.slice_axes, SLICED),
    ("*split", views.split, f"{X} AxisTensor|2|axis SectionsTensorList|1|sections num"),
    (".split_with_num", views.split, "0 1 sections num"),
    ("*unstack *unbind", views.unstack, f"{X} axis num"),
    ("*concat", tensors.concat, f"{X} AxisTensor|1|axis"),
    ("*stack", views.stack, f"{X} axis"),
    ("*gather *index_select", views.gather, f"{X} Index|1 Axis|2|axis|dim (overwrite)"),
    ("*gather_nd", views.gather_nd, f"{X} Index|1"),
    ("tril_triu .tril", views.triangle, f"{X} diagonal lower"),
    (".triu", views.upper_triangle, "0 diagonal"),
]

# Attributes of any operator that say where it came from, where it runs, or how it is trained.
HARMLESS = {
    *("op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "struct_name", "name"),
    *("place", "place_type", "force_cpu", "use_cudnn", "use_mkldnn", "use_onednn", "use_quantizer"),
    *("mkldnn_data_type", "onednn_data_type", "x_data_format", "y_data_format", "in_dtype"),
    *("with_quant_attr", "out_threshold", "is_test", "stop_gradient", "persistable", "inplace"),
    *("sparse", "is_sparse", "is_distributed", "remote_prefetch", "grad_inplace", "trainer_id"),
    *("epmap", "table_names", "height_sections", "entry", "entry_config", "table_class", "slot"),
    *("force_fp32_output", "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"),
}
# Attributes that we lack, with the value at which they do nothing.
NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("exclusive", "reverse", "allow_out_of_range"), False),
    **dict.fromkeys(("padding_weights", "fuse_with_relu"), False),
    **dict.fromkeys(("Scale_x", "Scale_y", "Scale_out", "Scale_in", "scale_x", "scale_out"), 1),
    **dict.fromkeys(("scale_y", "Scale_weights", "head_number"), 1),
}


class Operator(NamedTuple):
    translate: ar.Translation
    sources: list[list[str]]  # for each parameter
    accepted: set[str]


def spell_out(kinds: str) -> list[str]:
    legacy = [kind.lstrip("*") for kind in kinds.split() if kind[0] != "."]
    return legacy + [f"pd_op.{kind[1:]}" for kind in kinds.split() if kind[0] in ".*"]


def read_row(translate: ar.Translation, words: str) -> Operator:
    sources = [word.split("|") for word in words.split() if word[0] != "("]
    accepted = {name for word in words.split() for name in word.strip("()").split("|")}
    return Operator(translate, sources, accepted | HARMLESS)


OPERATORS = {
    kind: read_row(translate, words)
    for kinds, translate, words in ROWS
    for kind in spell_out(kinds)
}
