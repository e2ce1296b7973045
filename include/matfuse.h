/* matfuse: fused matrix products on strided tensors. This header includes the whole API. */
#ifndef MATFUSE_H
#define MATFUSE_H

#include "matfuse/attention.h"
#include "matfuse/base.h"
#include "matfuse/context.h"
#include "matfuse/graph.h"
#include "matfuse/operators.h"
#include "matfuse/packed.h"
#include "matfuse/pointwise.h"
#include "matfuse/product.h"
#include "matfuse/rotary.h"
#include "matfuse/rows.h"
#include "matfuse/tensor.h"

#endif
