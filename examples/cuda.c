/* y = relu(x @ w.T + b) on a GPU: allocate, copy, multiply and read back, with no CUDA header. */
#include <matfuse.h>
#include <stdio.h>

enum { ROWS = 64, INPUTS = 256, OUTPUTS = 128 };

static float xs[ROWS][INPUTS], ws[OUTPUTS][INPUTS], bs[OUTPUTS], ys[ROWS][OUTPUTS];

static mf_status linear_on_gpu(void) {
    mf_tensor host_x = mf_wrap(xs, MF_F32, MF_SHAPE(ROWS, INPUTS));
    mf_tensor host_w = mf_wrap(ws, MF_F32, MF_SHAPE(OUTPUTS, INPUTS));
    mf_tensor host_b = mf_wrap(bs, MF_F32, MF_SHAPE(OUTPUTS));
    mf_tensor host_y = mf_wrap(ys, MF_F32, MF_SHAPE(ROWS, OUTPUTS));

    /* A transfer allocates an `out` that has no type yet, on the device that it names. */
    mf_tensor x = {.device = MF_DEVICE_CUDA};
    mf_tensor w = {.device = MF_DEVICE_CUDA};
    mf_tensor b = {.device = MF_DEVICE_CUDA};
    mf_tensor y = {0};
    mf_status status = mf_empty_on(NULL, &y, MF_DEVICE_CUDA, 0, MF_F32, MF_SHAPE(ROWS, OUTPUTS));
    if (!status) status = mf_transfer(NULL, &x, &host_x);
    if (!status) status = mf_transfer(NULL, &w, &host_w);
    if (!status) status = mf_transfer(NULL, &b, &host_b);

    /* The product only joins the stream's queue. The transfer after it waits. */
    mf_linear_options options = {.bias = &b, .activation = MF_RELU};
    if (!status) status = mf_linear(NULL, &y, &x, &w, &options);
    if (!status) status = mf_transfer(NULL, &host_y, &y);

    mf_free(&x);
    mf_free(&w);
    mf_free(&b);
    mf_free(&y);
    return status;
}

/* The values are small whole numbers, so any order of summation gives the same. */
static int count_wrong(void) {
    int wrong = 0;
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < OUTPUTS; j++) {
            float sum = bs[j];
            for (int k = 0; k < INPUTS; k++) sum += xs[i][k] * ws[j][k];
            wrong += ys[i][j] != (sum > 0 ? sum : 0);
        }
    }
    return wrong;
}

int main(void) {
    for (int k = 0; k < INPUTS; k++) {
        for (int i = 0; i < ROWS; i++) xs[i][k] = (float)((i + 2 * k) % 7 - 3);
        for (int j = 0; j < OUTPUTS; j++) ws[j][k] = (float)((3 * j + k) % 5 - 2);
    }
    for (int j = 0; j < OUTPUTS; j++) bs[j] = (float)(j % 9 - 4);

    if (linear_on_gpu()) {
        fprintf(stderr, "%s\n", mf_error_message());
        return 1;
    }
    int wrong = count_wrong();
    printf("%d of %d results are right\n", ROWS * OUTPUTS - wrong, ROWS * OUTPUTS);
    return wrong != 0;
}
