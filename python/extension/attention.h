/* The operator attention(). */
#pragma once

#include "operators.h"

extern const operator_row attention_operators[];
