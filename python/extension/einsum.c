#include "einsum.h"

#include "arrays.h"
#include "cuda_call.h"
#include "numpy.h"
#include "settings.h"
#include "values.h"

static const char function[] = "einsum";
static const site the_result = {function, "the result"};

/* What crosses to Python and back, as bytes. matfuse/_einsum/program.py has the same records. */

enum { TYPE_NAME_BYTES = 16 };

typedef struct layout {
    char type[TYPE_NAME_BYTES];
    struct {
        int64_t size, stride;
    } axes[MF_MAX_RANK];
} layout;

enum { ZEROS, ONES, COPY, COPY_TO_PARTS, COPY_FROM_PARTS, MULTIPLY, PRODUCT, PRODUCT_OF_TRUTHS };
enum { OUT, A, B, TENSORS };
enum { TERMS, M, N, K, PRODUCT_AXES };

typedef struct step_axis {
    int64_t size, strides[TENSORS];
} step_axis;

/* One operation of the library. A product's last axes are TERMS, M, N and K, and any others are its
 * batch. A source is the index of a buffer: the operands come first, and then each step's out. */
typedef struct step {
    char type[TYPE_NAME_BYTES];
    int64_t elements; /* of out, which is dense */
    int64_t operation, source_count, sources[2], rank;
    step_axis axes[];
} step;

typedef struct call {
    mf_context context;
    cuda_call cuda;
    array *buffers;
    Py_ssize_t operands, count; /* `count` of the buffers are to be released */
    PyObject *first;            /* borrowed: the first operand that is no number */
    const array_kind *kind;     /* its kind, which is the result's */
} call;

static PyObject *write_layout(const mf_tensor *tensor) {
    layout made;
    strncpy(made.type, type_of_dtype(tensor->dtype)->name, sizeof made.type - 1);
    made.type[sizeof made.type - 1] = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        made.axes[axis].size = tensor->sizes[axis];
        made.axes[axis].stride = tensor->strides[axis];
    }
    return PyBytes_FromStringAndSize((char *)&made,
                                     (char *)&made.axes[tensor->rank] - (char *)&made);
}

/* Views a number, bools or too many axes through an array with the same first element. Of anything
 * else that cannot be read, it raises the reason again. */
static bool read_stand_in(PyObject *object, site where, array *view, PyObject **its_layout) {
    PyObject *answer = call_exchange("einsum_stand_in", "(O)", object);
    PyObject *stand_in = NULL;
    PyObject *bytes = NULL;
    bool done = answer && PyArg_ParseTuple(answer, "OO", &stand_in, &bytes) &&
                read_array(stand_in, where, view);
    if (done && !view->keeper) view->keeper = Py_NewRef(stand_in);
    if (done && bytes != Py_None) *its_layout = Py_NewRef(bytes);
    Py_XDECREF(answer);
    return done;
}

/* A refusal costs more than a small product, so NumPy's bools and Python's numbers are spared it.
 */
static bool read_operand(PyObject *object, site where, array *view, PyObject **its_layout) {
    if (!has_numpy_bools(object) && !PyFloat_Check(object) && !PyLong_Check(object)) {
        if (read_array(object, where, view)) return true;
        if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError))
            return false;
        PyErr_Clear();
    }
    return read_stand_in(object, where, view, its_layout);
}

/* Views the next operand. `its_layout` may be set even if that fails. */
static bool take_operand(call *self, PyObject *object, PyObject **its_layout) {
    char name[32];
    PyOS_snprintf(name, sizeof name, "operands[%zd]", self->count);
    site where = {function, name};
    array *view = &self->buffers[self->count];
    if (!read_operand(object, where, view, its_layout)) return false;
    view->tensor.owner = NULL;
    self->count++;
    if (view->tensor.flags & MF_PACKED) {
        refuse(PyExc_TypeError, where, "is packed; use linear() or matmul(), or unpack it");
        return false;
    }
    if (view->tensor.device != MF_DEVICE_CPU && !join_cuda_call(&self->cuda, object, where, view))
        return false;
    if (!self->first) {
        int number = view->tensor.rank ? 0 : is_number(object);
        if (number < 0) return false;
        if (!number) self->first = object;
        if (!number) self->kind = view->kind;
    }
    if (!*its_layout) *its_layout = write_layout(&view->tensor);
    return *its_layout;
}

static bool succeeded(mf_status status) {
    if (status != MF_OK) raise_status(status, the_result);
    return status == MF_OK;
}

static void release_buffer(array *buffer) {
    release_array(buffer);
    if (buffer->tensor.owner) mf_free(&buffer->tensor);
}

/* On the CPU, NumPy's allocator asks for huge pages, so a large one has few faults. */
static bool make_temporary(const call *self, mf_dtype dtype, int64_t elements, array *buffer) {
    enum { LINE = 64 };
    mf_tensor *tensor = &buffer->tensor;
    if (self->cuda.leader)
        return succeeded(mf_empty_on(&self->context, tensor, MF_DEVICE_CUDA, self->cuda.device,
                                     dtype, 1, &elements));
    *tensor = (mf_tensor){.dtype = dtype, .rank = 1, .sizes = {elements + LINE}, .strides = {1}};
    buffer->keeper = make_numpy(tensor);
    if (buffer->keeper) tensor->data = (char *)tensor->data + (-(uintptr_t)tensor->data % LINE);
    return buffer->keeper;
}

/* Operands of rank 0 on the CPU may stand beside those of a GPU, and are copied there. */
static bool gather_on_device(call *self) {
    for (Py_ssize_t i = 0; self->cuda.leader && i < self->operands; i++) {
        array *operand = &self->buffers[i];
        mf_tensor host = operand->tensor;
        if (host.device != MF_DEVICE_CPU && host.device_index == self->cuda.device) continue;
        if (host.device != MF_DEVICE_CPU || host.rank) {
            PyErr_Format(PyExc_RuntimeError,
                         "%s: operands[%zd] is not on cuda:%d, as the first CUDA array is; move it",
                         function, i, (int)self->cuda.device);
            return false;
        }
        if (!make_temporary(self, host.dtype, 1, operand) ||
            !succeeded(mf_copy(&self->context, &operand->tensor, &host)))
            return false;
    }
    return true;
}

static void add_axis(mf_tensor *tensors, int which, const step_axis *axis) {
    mf_tensor *tensor = &tensors[which];
    tensor->sizes[tensor->rank] = axis->size;
    tensor->strides[tensor->rank++] = axis->strides[which];
}

static mf_status run_product(const mf_context *context, const step *current, int64_t first,
                             mf_tensor *tensors) {
    static const int matrices[TENSORS][2] = {[OUT] = {M, N}, [A] = {M, K}, [B] = {K, N}};
    const step_axis *last = &current->axes[current->rank - PRODUCT_AXES];
    bool has_terms = last[TERMS].size > 1;
    for (int i = 0; i < TENSORS; i++) {
        if (has_terms && i != OUT) add_axis(tensors, i, &last[TERMS]);
        for (const step_axis *axis = &current->axes[first]; axis < last; axis++)
            add_axis(tensors, i, axis);
        add_axis(tensors, i, &last[matrices[i][0]]);
        add_axis(tensors, i, &last[matrices[i][1]]);
    }
    if (!has_terms && current->operation == PRODUCT)
        return mf_matmul(context, &tensors[OUT], &tensors[A], &tensors[B]);
    mf_step any = {.kind = MF_STEP_ACTIVATION,
                   .activation = MF_CLIP,
                   .activation_parameters = {mf_integer(0), mf_integer(1)}};
    mf_product_options options = {.steps = &any,
                                  .step_count = current->operation == PRODUCT_OF_TRUTHS,
                                  .sum_batch = has_terms};
    return mf_product(context, &tensors[OUT], &tensors[A], &tensors[B], &options);
}

/* Runs the axes from `first` on, which fit a tensor. */
static mf_status run_whole(const mf_context *context, const step *current, int64_t first,
                           const mf_tensor *const *buffers, const int64_t *offsets) {
    mf_tensor tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = *buffers[i];
        tensors[i].rank = 0;
        tensors[i].owner = NULL;
        if ((i == OUT && current->operation == COPY_TO_PARTS) ||
            (i == A && current->operation == COPY_FROM_PARTS))
            tensors[i].dtype = tensors[i].dtype == MF_F32 ? MF_C64 : MF_C128;
        if (offsets[i])
            tensors[i].data =
                (char *)tensors[i].data + offsets[i] * (int64_t)mf_dtype_size(tensors[i].dtype);
    }
    if (current->operation >= PRODUCT) return run_product(context, current, first, tensors);
    for (int i = 0; i < TENSORS; i++)
        for (int64_t axis = first; axis < current->rank; axis++)
            add_axis(tensors, i, &current->axes[axis]);
    if (current->operation == MULTIPLY)
        return mf_mul(context, &tensors[OUT], &tensors[A], &tensors[B]);
    float value = current->operation == ONES ? 1 : 0;
    if (current->operation < COPY) tensors[A] = (mf_tensor){.data = &value, .dtype = MF_F32};
    return mf_copy(context, &tensors[OUT], &tensors[A]);
}

/* Loops over the leading axes that a tensor has no room for. */
static mf_status run_loops(const mf_context *context, const step *current,
                           const mf_tensor *const *buffers) {
    int64_t loops = Py_MAX(current->rank - MF_MAX_RANK, 0);
    int64_t calls = 1;
    for (int64_t axis = 0; axis < loops; axis++) calls *= current->axes[axis].size;
    mf_status status = MF_OK;
    for (int64_t index = 0; status == MF_OK && index < calls; index++) {
        int64_t offsets[TENSORS] = {0};
        int64_t rest = index;
        for (int64_t axis = loops - 1; axis >= 0; rest /= current->axes[axis--].size)
            for (int i = 0; i < TENSORS; i++)
                offsets[i] += rest % current->axes[axis].size * current->axes[axis].strides[i];
        status = run_whole(context, current, loops, buffers, offsets);
    }
    return status;
}

/* Each buffer is the source of one step, after which a temporary is freed. */
static bool run_step(call *self, const step *current, const array *out) {
    static const mf_tensor unused;
    const mf_tensor *buffers[TENSORS] = {&out->tensor, &unused, &unused};
    for (int i = 0; i < current->source_count; i++)
        buffers[A + i] = &self->buffers[current->sources[i]].tensor;
    double work = 1;
    for (int64_t axis = 0; axis < current->rank; axis++) work *= (double)current->axes[axis].size;
    PyThreadState *thread = work >= LONG_WORK ? PyEval_SaveThread() : NULL;
    mf_status status = run_loops(&self->context, current, buffers);
    if (thread) PyEval_RestoreThread(thread);
    for (int i = 0; i < current->source_count; i++)
        if (current->sources[i] >= self->operands)
            release_buffer(&self->buffers[current->sources[i]]);
    return succeeded(status);
}

static bool make_result(const call *self, PyObject *bytes, array *buffer) {
    const layout *wanted = (const layout *)PyBytes_AS_STRING(bytes);
    int rank = (int)(((size_t)PyBytes_GET_SIZE(bytes) - TYPE_NAME_BYTES) / sizeof *wanted->axes);
    mf_tensor *tensor = &buffer->tensor;
    const element_type *type = type_of_name(wanted->type, the_result, "has type");
    if (!type || !begin_tensor(tensor, NULL, type, rank, the_result)) return false;
    for (int axis = 0; axis < rank; axis++) {
        tensor->sizes[axis] = wanted->axes[axis].size;
        tensor->strides[axis] = wanted->axes[axis].stride;
    }
    if (self->cuda.leader) place_on_gpu(tensor, self->cuda.device);
    buffer->keeper =
        self->cuda.leader ? make_cuda(&self->cuda, tensor, function) : self->kind->make(tensor);
    return buffer->keeper;
}

static array *add_buffer(call *self) {
    array *buffer = &self->buffers[self->count++];
    buffer->keeper = NULL;
    buffer->tensor.owner = NULL;
    return buffer;
}

/* A program is a tuple of steps, the result's layout, and None or a function that gives the result
 * the type or the axes that a tensor cannot have. An empty result has no steps. */
static PyObject *run_program(call *self, PyObject *program) {
    PyObject *steps = PyTuple_GET_ITEM(program, 0);
    PyObject *finish = PyTuple_GET_ITEM(program, 2);
    Py_ssize_t count = PyTuple_GET_SIZE(steps);
    array *buffers =
        PyMem_Realloc(self->buffers, (size_t)(self->operands + count + 1) * sizeof(array));
    if (!buffers) return PyErr_NoMemory();
    self->buffers = buffers;

    const step *current = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        current = (const step *)PyBytes_AS_STRING(PyTuple_GET_ITEM(steps, i));
        if (i == count - 1) break;
        const element_type *type = type_of_name(current->type, the_result, "needs the type");
        array *out = add_buffer(self);
        if (!type || !make_temporary(self, type->dtype, current->elements, out) ||
            !run_step(self, current, out))
            return NULL;
    }
    array *out = add_buffer(self);
    if (!make_result(self, PyTuple_GET_ITEM(program, 1), out) ||
        (current && !run_step(self, current, out)) || !finish_cuda_call(&self->cuda))
        return NULL;

    PyObject *result =
        finish == Py_None ? Py_NewRef(out->keeper) : PyObject_CallOneArg(finish, out->keeper);
    if (result && !self->cuda.leader && self->kind->convert)
        Py_SETREF(result, self->kind->convert(result, self->first));
    return result;
}

static PyObject *plan_and_run(call *self, PyObject *equation, PyObject *const *operands) {
    PyObject *layouts = PyTuple_New(self->operands);
    for (Py_ssize_t i = 0; layouts && i < self->operands; i++) {
        PyObject *item = NULL;
        bool taken = take_operand(self, operands[i], &item);
        PyTuple_SET_ITEM(layouts, i, item);
        if (!taken) Py_CLEAR(layouts);
    }
    PyObject *program = layouts ? call_exchange("plan_einsum", "(ON)", equation, layouts) : NULL;
    self->context.stream = self->cuda.stream;
    PyObject *result = program && gather_on_device(self) ? run_program(self, program) : NULL;
    Py_XDECREF(program);
    return result;
}

static PyObject *einsum(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count < 2 || !PyUnicode_Check(given[0]))
        return PyErr_Format(PyExc_TypeError,
                            "%s() takes an equation, such as 'ij,jk->ik', and then its operands",
                            function);
    call state = {.context = settings, .operands = count - 1, .kind = &numpy_kind};
    state.buffers = PyMem_Malloc((size_t)count * sizeof(array));
    if (!state.buffers) return PyErr_NoMemory();
    PyObject *result = plan_and_run(&state, given[0], given + 1);
    for (Py_ssize_t i = 0; i < state.count; i++) release_buffer(&state.buffers[i]);
    PyMem_Free(state.buffers);
    release_cuda_call(&state.cuda);
    return result;
}

bool add_einsum(PyObject *module) {
    static PyMethodDef functions[] = {
        {function, (PyCFunction)(void (*)(void))einsum, METH_FASTCALL,
         "einsum($module, /, equation, *operands)\n--\n\n"
         "Sum the products of the operands' elements, as in einsum('ij,jk->ik', a, b).\n\n"
         "The equation, the broadcasting and the result's type are those of numpy.einsum.\n"
         "The result is a new, dense array of the first array's kind, whose axes may lie\n"
         "in any order."},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
