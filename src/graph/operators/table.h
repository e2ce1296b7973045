/* The members of each operator's mf_op_record, in rows of any order. table.c reads this twice. */

ROW(MF_OP_INPUT, "input", 0, 0, .given = true)
ROW(MF_OP_CONSTANT, "constant", 0, 0, .given = true)

ROW(MF_OP_RESHAPE, "reshape", 1, 1, mf_infer_reshape, mf_compute_copy, .view = mf_view_reshape,
    .reads = MF_READS_SIZES)
ROW(MF_OP_PERMUTE, "permute", 1, 1, mf_infer_permute, .view = mf_view_permute,
    .reads = MF_READS_AXES, .packed_inputs = 1)
ROW(MF_OP_SLICE, "slice", 1, 1, mf_infer_slice, .view = mf_view_slice,
    .reads = MF_READS_AXIS | MF_READS_RANGE | MF_READS_STEP)
ROW(MF_OP_EXPAND, "expand", 1, 1, mf_infer_expand, .view = mf_view_expand, .reads = MF_READS_SIZES)

ROW(MF_OP_SIZE, "size", 0, 0, mf_infer_range, mf_compute_range, .reads = MF_READS_RANGE)
ROW(MF_OP_RANGE, "range", 0, 0, mf_infer_range, mf_compute_range, .reads = MF_READS_RANGE)
ROW(MF_OP_GATHER, "gather", 2, 2, mf_infer_gather, mf_compute_gather, .reads = MF_READS_AXIS,
    .packed_inputs = 1)
ROW(MF_OP_CONCAT, "concat", 1, MF_NODE_INPUTS, mf_infer_concat, mf_compute_concat,
    .joins_any = true, .reads = MF_READS_AXIS)

ROW(MF_OP_ADD, "add", 2, 2, mf_infer_pointwise, mf_compute_add, .takes_complex = true,
    .commutes = true, .step = MF_STEP_ADD)
ROW(MF_OP_SUB, "sub", 2, 2, mf_infer_pointwise, mf_compute_add, .takes_complex = true,
    .step = MF_STEP_SUB)
ROW(MF_OP_MUL, "mul", 2, 2, mf_infer_pointwise, mf_compute_binary, .binary = mf_mul,
    .takes_complex = true, .commutes = true, .step = MF_STEP_MUL)
ROW(MF_OP_DIV, "div", 2, 2, mf_infer_pointwise, mf_compute_binary, .binary = mf_div,
    .takes_complex = true, .integers_give = MF_F32, .step = MF_STEP_DIV)
ROW(MF_OP_SCALED_ADD, "scaled_add", 2, 2, mf_infer_scaled_add, mf_compute_add, .numbers = {"alpha"})
ROW(MF_OP_ACTIVATION, "activation", 1, 1, mf_infer_activation, mf_compute_activation,
    .reads = MF_READS_ACTIVATION, .step = MF_STEP_ACTIVATION)
ROW(MF_OP_CAST, "cast", 1, 1, mf_infer_cast, mf_compute_copy, .reads = MF_READS_DTYPE)
ROW(MF_OP_CHAIN, "chain", 1, 1 + MF_MAX_STEPS, mf_infer_broadcast, mf_compute_chain,
    .internal = true, .first_step_input = 1)

ROW(MF_OP_EXP, "exp", 1, 1, FUNCTION(MF_FUNCTION_EXP), .integers_give = MF_F32)
ROW(MF_OP_LOG, "log", 1, 1, FUNCTION(MF_FUNCTION_LOG), .integers_give = MF_F32)
ROW(MF_OP_ERF, "erf", 1, 1, FUNCTION(MF_FUNCTION_ERF), .integers_give = MF_F32)
ROW(MF_OP_RSQRT, "rsqrt", 1, 1, FUNCTION(MF_FUNCTION_RSQRT), .integers_give = MF_F32)
ROW(MF_OP_SIN, "sin", 1, 1, FUNCTION(MF_FUNCTION_SIN), .integers_give = MF_F32)
ROW(MF_OP_COS, "cos", 1, 1, FUNCTION(MF_FUNCTION_COS), .integers_give = MF_F32)
ROW(MF_OP_POW, "pow", 2, 2, FUNCTION(MF_FUNCTION_POW))
ROW(MF_OP_MINIMUM, "minimum", 2, 2, FUNCTION(MF_FUNCTION_MINIMUM))
ROW(MF_OP_MAXIMUM, "maximum", 2, 2, FUNCTION(MF_FUNCTION_MAXIMUM))
ROW(MF_OP_EQUAL, "equal", 2, 2, FUNCTION(MF_FUNCTION_EQUAL), .gives = MF_U8)
ROW(MF_OP_NOT_EQUAL, "not_equal", 2, 2, FUNCTION(MF_FUNCTION_NOT_EQUAL), .gives = MF_U8)
ROW(MF_OP_LESS, "less", 2, 2, FUNCTION(MF_FUNCTION_LESS), .gives = MF_U8)
ROW(MF_OP_LESS_EQUAL, "less_equal", 2, 2, FUNCTION(MF_FUNCTION_LESS_EQUAL), .gives = MF_U8)
ROW(MF_OP_WHERE, "where", 3, 3, FUNCTION(MF_FUNCTION_WHERE))

ROW(MF_OP_SOFTMAX, "softmax", 1, 1, mf_infer_softmax, mf_compute_softmax, .reads = MF_READS_AXIS)
ROW(MF_OP_LAYER_NORM, "layer_norm", 1, 3, mf_infer_norm, mf_compute_norm, .reads = MF_READS_AXIS,
    .numbers = {"eps"})
ROW(MF_OP_RMS_NORM, "rms_norm", 1, 3, mf_infer_norm, mf_compute_norm, .reads = MF_READS_AXIS,
    .numbers = {"eps"})
ROW(MF_OP_SUM, "sum", 1, 1, REDUCTION(MF_REDUCE_SUM), .integers_give = MF_I64)
ROW(MF_OP_MEAN, "mean", 1, 1, REDUCTION(MF_REDUCE_MEAN), .integers_give = MF_F32)
ROW(MF_OP_AMAX, "amax", 1, 1, REDUCTION(MF_REDUCE_AMAX), .picks = true)
ROW(MF_OP_ARGMAX, "argmax", 1, 1, REDUCTION(MF_REDUCE_ARGMAX), .picks = true, .gives = MF_I64)
ROW(MF_OP_CUMSUM, "cumsum", 1, 1, REDUCTION(MF_REDUCE_CUMSUM), .integers_give = MF_I64)

ROW(MF_OP_MATMUL, "matmul", 2, 2, mf_infer_product, mf_compute_binary, .binary = mf_matmul,
    .packed_inputs = 1 << MF_RIGHT)
ROW(MF_OP_FUSED_MATMUL, "fused_matmul", 2, MF_NODE_INPUTS, mf_infer_product, mf_compute_fused,
    .internal = true, .any_order = true, .first_step_input = MF_FIRST_STEP_INPUT,
    .packed_inputs = 1 << MF_RIGHT)
ROW(MF_OP_GROUPED_MM, "grouped_mm", 2, MF_FIRST_GROUPED_STEP, mf_infer_grouped, mf_compute_grouped,
    .reads = MF_READS_ACTIVATION, .first_step_input = MF_FIRST_GROUPED_STEP,
    .packed_inputs = 1 << MF_RIGHT)
ROW(MF_OP_ATTENTION, "attention", 3, 4, mf_infer_attention, mf_compute_attention, .any_order = true,
    .reads = MF_READS_CAUSAL, .numbers = {"scale"})

ROW(MF_OP_ADDMM, "addmm", 2, 3, COMPOSITE(mf_add_addmm), .numbers = {"alpha", "beta"})
ROW(MF_OP_LEGACY_MATMUL, "legacy_matmul", 2, 2, COMPOSITE(mf_add_legacy_matmul),
    .reads = MF_READS_TRANSPOSE, .numbers = {"alpha"})
ROW(MF_OP_MATMUL_V2, "matmul_v2", 2, 2, COMPOSITE(mf_add_matmul_v2), .reads = MF_READS_TRANSPOSE)
ROW(MF_OP_LEGACY_MUL, "legacy_mul", 2, 2, COMPOSITE(mf_add_legacy_mul), .reads = MF_READS_AXES)
ROW(MF_OP_FC, "fc", 2, 3, COMPOSITE(mf_add_fc), .reads = MF_READS_AXIS | MF_READS_ACTIVATION)
