#include "call.h"

#include "arrays.h"
#include "cuda_call.h"
#include "numpy.h"
#include "openmp.h"
#include "settings.h"
#include "torch.h"

typedef struct call {
    const function *function;
    mf_context context;
    arguments given;
    array views[MAX_TENSORS + 1];
    int view_count;
    mf_step steps[MF_MAX_STEPS];
    PyObject *first;        /* borrowed: the first argument that is an array */
    const array_kind *kind; /* its kind, which is that of a new result */
    array *out_view;        /* where `out` is given */
    PyObject *out;          /* borrowed */
    mf_dtype out_dtype;     /* MF_DTYPE_NONE if not given */
    PyObject *made;         /* the new result */
    PyObject *amax;         /* borrowed from its view */
    PyThreadState *thread;  /* set while the GIL is released */
    cuda_call cuda;         /* its leader takes the place of `first` */
} call;

_Static_assert(1 + MF_MAX_STEPS <= MAX_TENSORS, "each tensor of a chain has a view");

static double count_elements(const mf_tensor *tensor) {
    double count = 1;
    for (int axis = 0; tensor && axis < tensor->rank; axis++) count *= (double)tensor->sizes[axis];
    return count;
}

/* With shapes (m, k), (k, n) and (m, n), the three counts multiply to the square of the work. */
static bool is_long(const call *self, const mf_tensor *result) {
    const family *kin = self->function->row->family;
    double results = count_elements(result);
    if (kin->elementwise) return results >= LONG_WORK;
    const mf_tensor *const *factors = &self->given.tensors[kin->first_factor];
    double left = count_elements(factors[0]);
    double right = count_elements(factors[1]);
    return left + right + results >= LONG_WORK || left * right * results >= LONG_WORK * LONG_WORK;
}

static void release_gil_if_long(call *self, const mf_tensor *result) {
    if (is_long(self, result)) self->thread = PyEval_SaveThread();
}

static PyObject *make_array(const call *self, mf_tensor *tensor) {
    if (tensor->device != MF_DEVICE_CPU)
        return make_cuda(&self->cuda, tensor, self->function->name);
    return self->function->count_threads ? make_ordinary_torch(tensor) : self->kind->make(tensor);
}

/* The library calls this between its checks and its work, so the GIL is held up to here. */
static bool make_result(void *user, mf_tensor *result) {
    call *self = user;
    self->made = make_array(self, result);
    if (self->made) release_gil_if_long(self, result);
    return self->made;
}

static array *take_array(call *self, array_reader *read, PyObject *value, site where) {
    array *view = &self->views[self->view_count];
    if (!read(value, where, view)) return NULL;
    self->view_count++;
    if (view->tensor.device != MF_DEVICE_CPU && !join_cuda_call(&self->cuda, value, where, view))
        return NULL;
    if (!self->first && !(view->tensor.flags & (MF_NUMBER | MF_PACKED))) {
        self->first = value;
        self->kind = view->kind;
    }
    return view;
}

static bool take_tensor(call *self, array_reader *read, PyObject *value, site where, int place) {
    array *view = take_array(self, read, value, where);
    if (view) self->given.tensors[place] = &view->tensor;
    return view;
}

static bool take_out(call *self, PyObject *value, site where) {
    self->out = value;
    self->out_view = take_array(self, read_out_array, value, where);
    return self->out_view;
}

/* The first argument has been read, so the kind of array to make is known. */
static bool take_return_amax(call *self, PyObject *value, site where) {
    bool wanted = false;
    if (!read_flag(value, where, &wanted)) return false;
    if (!wanted) return true;
    array *view = &self->views[self->view_count];
    begin_tensor(&view->tensor, NULL, type_of_dtype(MF_F32), 0, where);
    if (self->cuda.leader) place_on_gpu(&view->tensor, self->cuda.device);
    self->amax = view->keeper = make_array(self, &view->tensor);
    self->given.amax = &view->tensor;
    self->view_count++;
    return self->amax;
}

static bool take_steps(call *self, PyObject *steps) {
    static const char *const names[MF_MAX_STEPS] = {
        "steps[0]", "steps[1]", "steps[2]", "steps[3]",
        "steps[4]", "steps[5]", "steps[6]", "steps[7]",
    };
    Py_ssize_t count = PyTuple_GET_SIZE(steps);
    if (count > MF_MAX_STEPS) {
        refuse(PyExc_ValueError, (site){self->function->name, "steps"},
               "has %zd steps, but the most is %d; use two chains", count, MF_MAX_STEPS);
        return false;
    }
    for (int i = 0; i < count; i++) {
        site where = {self->function->name, names[i]};
        PyObject *operand = NULL;
        if (!read_step(PyTuple_GET_ITEM(steps, i), where, &self->steps[i], &operand)) return false;
        if (!operand) continue;
        array *view = take_array(self, read_operand_array, operand, where);
        if (!view) return false;
        self->steps[i].tensor = &view->tensor;
    }
    self->given.steps = self->steps;
    self->given.step_count = (int)count;
    return true;
}

static bool take(call *self, int index, PyObject *value) {
    const parameter *expected = &self->function->parameters[index];
    int place = self->function->places[index];
    arguments *given = &self->given;
    site where = {self->function->name, expected->name};
    switch (expected->kind) {
    case TENSOR: return take_tensor(self, read_array, value, where, place);
    case SCALE: return take_tensor(self, read_scale_array, value, where, place);
    case OPERAND: return take_tensor(self, read_operand_array, value, where, place);
    case MASK: return take_tensor(self, read_mask_array, value, where, place);
    case INDICES: return take_tensor(self, read_index_array, value, where, place);
    case SCALAR: return read_scalar(value, where, &given->scalars[place]);
    case ACTIVATION: return read_activation(value, where, &given->activation);
    case APPROXIMATE: return read_approximate(value, where, &given->activation.kind);
    case STEPS: return take_steps(self, value);
    case AXIS: return read_axis(value, where, &given->axis);
    case ROW_SHAPE: return read_row_shape(value, where, given->tensors[0], &given->row_rank);
    case CAUSAL: return read_causal(value, where, &given->causal);
    case INTERLEAVED: return read_flag(value, where, &given->interleaved);
    case FAST_ACCUM: return read_flag(value, where, &given->fast_accum);
    case RETURN_AMAX: return take_return_amax(self, value, where);
    case QUANTIZE: return read_quantization(value, where, &given->quantize);
    case QUANTIZE_INPUT: return read_input_quantization(value, where, &given->quantize_input);
    case GROUP_SIZE: return read_group_size(value, where, &given->group_size);
    case CODE_GROUP_SIZE: return read_code_group_size(value, where, &given->group_size);
    case BITS: return read_bits(value, where, &given->bits);
    case BLOCK_FORMAT: return read_block_format(value, where, &given->block_format);
    case OUT: return take_out(self, value, where);
    case IN_OUT:
        given->tensors[place] = &self->views[self->view_count].tensor;
        return take_out(self, value, where);
    case OUT_DTYPE: return read_dtype(value, where, &self->out_dtype);
    }
    Py_UNREACHABLE();
}

static bool read_arguments(call *self, PyObject *const *values) {
    const function *callee = self->function;
    for (int i = 0; i < callee->count; i++)
        if (values[i] && !take(self, i, values[i])) return false;
    const family *kin = callee->row->family;
    return !kin->prepare || kin->prepare(&self->given);
}

/* The argument that stands for what the library calls `out`. */
static site out_site(const call *self, mf_status status) {
    const function *callee = self->function;
    if (self->out_view)
        return (site){callee->name, callee->in_place ? callee->parameters[0].name : "out"};
    return (site){callee->name, status == MF_ERROR_TYPE ? "out_dtype" : "the result"};
}

static bool run(call *self, mf_tensor *out) {
    const operator_row *row = self->function->row;
    self->context.stream = self->cuda.stream;
    mf_status status = row->family->call(row->entry, &self->context, out, &self->given);
    if (self->thread) PyEval_RestoreThread(self->thread);
    /* Where the framework could not make the result, its own exception stands. */
    if (status != MF_OK && !PyErr_Occurred()) raise_status(status, out_site(self, status));
    return status == MF_OK && finish_cuda_call(&self->cuda);
}

static bool check_out(const call *self) {
    const mf_tensor *out = &self->out_view->tensor;
    site where = out_site(self, MF_OK);
    if (out->flags & (MF_READ_ONLY | MF_PACKED)) {
        refuse(PyExc_ValueError, where, "is %s; pass an array that can be written",
               out->flags & MF_PACKED ? "packed" : "read-only");
        return false;
    }
    if (self->out_dtype != MF_DTYPE_NONE && self->out_dtype != out->dtype) {
        refuse(PyExc_TypeError, where, "has type %s, but out_dtype is %s",
               type_of_dtype(out->dtype)->name, type_of_dtype(self->out_dtype)->name);
        return false;
    }
    return true;
}

static PyObject *run_into_out(call *self) {
    if (!check_out(self)) return NULL;
    release_gil_if_long(self, &self->out_view->tensor);
    if (!run(self, &self->out_view->tensor)) return NULL;
    const array_kind *kind = self->out_view->kind;
    if (kind->mark_written && !kind->mark_written(self->out)) return NULL;
    return Py_NewRef(self->out);
}

/* Gives an array that this call made and filled the kind of the first array. */
static PyObject *hand_over(const call *self, PyObject *made) {
    if (self->cuda.leader || self->function->count_threads || !self->kind->convert)
        return Py_NewRef(made);
    return self->kind->convert(made, self->first);
}

static PyObject *run_into_new_array(call *self) {
    self->context.result_maker = (mf_result_maker){make_result, self};
    mf_tensor out = {.dtype = self->out_dtype};
    return run(self, &out) ? hand_over(self, self->made) : NULL;
}

static PyObject *run_and_wrap(call *self) {
    mf_tensor out = {0};
    release_gil_if_long(self, NULL);
    return run(self, &out) ? self->function->row->family->wrap(&out) : NULL;
}

static bool choose_threads(call *self) {
    const function *callee = self->function;
    return !callee->count_threads ||
           use_counted_openmp(&self->context, callee->count_threads, callee->parallel);
}

PyObject *call_operator(const function *self, PyObject *const *values) {
    /* Member by member, since clearing the views would cost as much as a small product. */
    call state;
    state.function = self;
    state.context = settings;
    state.given = (arguments){0};
    state.first = NULL;
    state.kind = &numpy_kind;
    state.view_count = 0;
    state.out_view = NULL;
    state.out = NULL;
    state.out_dtype = MF_DTYPE_NONE;
    state.made = NULL;
    state.amax = NULL;
    state.thread = NULL;
    state.cuda = (cuda_call){0};

    PyObject *result = NULL;
    if (choose_threads(&state) && read_arguments(&state, values)) {
        if (state.out_view)
            result = run_into_out(&state);
        else if (self->row->family->wrap)
            result = run_and_wrap(&state);
        else
            result = run_into_new_array(&state);
    }
    if (result && state.amax) result = Py_BuildValue("(NN)", result, hand_over(&state, state.amax));
    Py_XDECREF(state.made);
    release_cuda_call(&state.cuda);
    for (int i = 0; i < state.view_count; i++) release_array(&state.views[i]);
    return result;
}
