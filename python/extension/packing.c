#include "packing.h"

#include "packed.h"

static mf_status call_pack(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                           const arguments *given) {
    mf_pack_options options = {.quantize = given->quantize,
                               .group_size = given->group_size,
                               .quantize_input = given->quantize_input};
    return mf_pack(context, out, given->tensors[0], &options);
}

static const family pack = {
    .call = call_pack,
    .options = {{"quantize", QUANTIZE, "None"},
                {"group_size", GROUP_SIZE, "None"},
                {"quantize_input", QUANTIZE_INPUT, "None"}},
    .outputs = NO_OUT,
    .wrap = make_packed,
};

static mf_status call_pack_blocks(entry_point Py_UNUSED(entry), const mf_context *context,
                                  mf_tensor *out, const arguments *given) {
    mf_pack_blocks_options options = {.quantize_input = given->quantize_input};
    return mf_pack_blocks(context, out, given->tensors[0], given->block_format, &options);
}

static const family pack_blocks = {
    .call = call_pack_blocks,
    .options = {{"format", BLOCK_FORMAT, NULL}, {"quantize_input", QUANTIZE_INPUT, "None"}},
    .positional_options = 1,
    .outputs = NO_OUT,
    .wrap = make_packed,
};

static mf_status call_pack_codes(entry_point Py_UNUSED(entry), const mf_context *context,
                                 mf_tensor *out, const arguments *given) {
    mf_pack_codes_options options = {.quantize_input = given->quantize_input,
                                     .group_size = given->group_size};
    return mf_pack_codes(context, out, given->tensors[0], given->tensors[1], given->tensors[2],
                         given->bits, &options);
}

static const family pack_codes = {
    .call = call_pack_codes,
    .options = {{"zero_points", TENSOR, "None"},
                {"bits", BITS, NULL},
                {"group_size", CODE_GROUP_SIZE, "None"},
                {"quantize_input", QUANTIZE_INPUT, "None"}},
    .positional_options = 1,
    .outputs = NO_OUT,
    .wrap = make_packed,
};

static mf_status call_pack_scaled(entry_point Py_UNUSED(entry), const mf_context *context,
                                  mf_tensor *out, const arguments *given) {
    return mf_pack_scaled(context, out, given->tensors[0], given->tensors[1], NULL);
}

static const family pack_scaled = {
    .call = call_pack_scaled,
    .options = {{"scales", SCALE, NULL}},
    .positional_options = 1,
    .outputs = NO_OUT,
    .wrap = make_packed,
};

static mf_status call_unpack(entry_point Py_UNUSED(entry), const mf_context *context,
                             mf_tensor *out, const arguments *given) {
    return mf_unpack(context, out, given->tensors[0], given->tensors[1]);
}

static const family unpack = {
    .call = call_unpack,
    .options = {{"rows", INDICES, "None"}},
    .positional_options = 1,
    .elementwise = true,
};

static mf_status call_save(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                           const arguments *given) {
    return mf_save_packed(context, out, given->tensors[0]);
}

static PyObject *make_bytes(mf_tensor *tensor) {
    PyObject *bytes = PyBytes_FromStringAndSize(tensor->data, tensor->sizes[0]);
    mf_free(tensor);
    return bytes;
}

static const family save = {.call = call_save, .outputs = NO_OUT, .wrap = make_bytes};

/* The library takes an address and a size, so it cannot check these. */
static bool check_bytes(arguments *given) {
    const mf_tensor *data = given->tensors[0];
    site where = {"load_packed", "data"};
    if (data->dtype != MF_U8) {
        refuse(PyExc_TypeError, where, "has type %s, but must be bytes or uint8",
               type_of_dtype(data->dtype)->name);
        return false;
    }
    if (data->device != MF_DEVICE_CPU) {
        refuse(PyExc_RuntimeError, where, "is on a GPU, but must be on the CPU");
        return false;
    }
    bool is_run = data->rank == 1 && (data->sizes[0] < 2 || data->strides[0] == 1);
    if (is_run && !(data->flags & MF_NEGATE)) return true;
    refuse(PyExc_ValueError, where, "must be contiguous bytes, with one axis");
    return false;
}

static mf_status call_load(entry_point Py_UNUSED(entry), const mf_context *context, mf_tensor *out,
                           const arguments *given) {
    return mf_load_packed(context, out, given->tensors[0]->data, given->tensors[0]->sizes[0]);
}

static const family load = {
    .call = call_load,
    .outputs = NO_OUT,
    .prepare = check_bytes,
    .wrap = make_packed,
};

#define INT8_INPUTS                                                                   \
    "\n\nWith `quantize_input='int8'`, products round each row of their input to 8\n" \
    "bits, in blocks of 32, and multiply integers."

/* clang-format off */
const operator_row packing_operators[] = {
    {"pack", {"weight"}, &pack, {0},
     "Copy a weight of shape (out_features, in_features) into the kernels' layout.\n\n"
     "linear() takes the result as its weight, and then a row's result does not\n"
     "depend on the other rows. Later changes to `weight` do not reach the copy.\n"
     "With a first axis more, here and in the other packing functions, the result is\n"
     "a stack of weights, whose mT is for grouped_mm().\n\n"
     "`quantize` stores a floating-point weight as 'bf16', as 'int8' with a scale for\n"
     "each output, or as 'int4' with a scale for each `group_size` weights (32, 64,\n"
     "128, 256 or 512; 32 by default). It then takes float32, bfloat16 and float16\n"
     "inputs, and those of its first type." INT8_INPUTS},
    {"pack_blocks", {"blocks"}, &pack_blocks, {0},
     "Pack a weight from the blocks of a GGUF file, exactly.\n\n"
     "`blocks` is uint8, of shape (out_features, the bytes of a row), as the gguf\n"
     "package reads it. `format` is a name such as 'q4_K', in any letter case, or its\n"
     "number in the file, which a gguf.GGMLQuantizationType is." INT8_INPUTS},
    {"pack_codes", {"codes", "scales"}, &pack_codes, {0},
     "Pack the weight (code - zero_point) * scale, from codes of 2 to 8 `bits`.\n\n"
     "`codes` is uint8, of shape (out_features, in_features). `scales` and\n"
     "`zero_points` are (out_features, groups), and the zero point is 2 ** (bits - 1)\n"
     "by default. `group_size` is a multiple of 32, and the last group may be short.\n"
     "By default the groups are equal if their count divides in_features, and else\n"
     "a power of two." INT8_INPUTS},
    {"pack_scaled", {"weight"}, &pack_scaled, {0},
     "Pack weight * scale exactly, from an FP8 weight with a scale for each block.\n\n"
     "`weight` is float8_e4m3fn or float8_e5m2, of shape (n, k), or a stack of those.\n"
     "`scales` is (n, k / 32), (n, k / 128) or (n / 128, k / 128), each rounded up, or\n"
     "else (n, 1) or one element. It is floating-point, or E8M0: float8_e8m0fnu, or\n"
     "uint8 that holds it. The result takes float32, bfloat16 and float16 inputs."},
    {"unpack", {"packed"}, &unpack, {0},
     "The values of a packed weight: in float32 if it is quantised, else in its type.\n\n"
     "`rows` is an integer, a list, or an int32 or int64 array of any shape. The result\n"
     "then has that shape, followed by in_features, as from an embedding table."},
    {"save_packed", {"packed"}, &save, {0},
     "A packed weight as bytes, which load_packed() reads on any CPU, in any later release."},
    /* Pickles name this function, so it keeps its name and its first parameter for good. */
    {"load_packed", {"data"}, &load, {0},
     "Pack the weight that save_packed() wrote. `data` is bytes, or a uint8 array."},
    {0},
};
/* clang-format on */
