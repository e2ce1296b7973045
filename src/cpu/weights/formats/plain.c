/* Weights that keep their own type, or are rounded to bf16. A step is its words' elements. */
#include "cpu/weights/format.h"

const mf_weight_format mf_format_plain = {.name = "plain"};

const mf_weight_format mf_format_bf16 = {.name = "bf16", .stored = MF_BF16};
