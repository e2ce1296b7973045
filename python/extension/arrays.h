/* Views any array that a caller passes, through the reader of its kind. Nothing is copied. */
#pragma once

#include "view.h"

typedef bool array_reader(PyObject *object, site where, array *view);

/* Views any array. After success, call release_array. Of a CUDA array, no more than the device may
 * be known until join_cuda_call. */
bool read_array(PyObject *object, site where, array *view);

/* The same, for a view that is written through or kept. PyTorch takes it for a change, and gives a
 * tensor whose memory is copy-on-write memory of its own. */
bool read_out_array(PyObject *object, site where, array *view);

/* The same as read_array, but a number is viewed too, as an f32 array of rank 0. */
bool read_scale_array(PyObject *object, site where, array *view);

/* The same, but a number is viewed as an MF_NUMBER. */
bool read_operand_array(PyObject *object, site where, array *view);

/* The same as read_array, but bools are viewed as u8. */
bool read_mask_array(PyObject *object, site where, array *view);

/* The same as read_array, but an integer or a sequence of them is viewed too, as i64. */
bool read_index_array(PyObject *object, site where, array *view);

/* Has `read` view an array that must be on the CPU, as a graph's must. */
bool read_cpu_array(array_reader *read, PyObject *object, site where, array *view);
