/* A first program: y = gelu(x @ w.T + b), as one fused product. */
#include <matfuse.h>
#include <stdio.h>

static float xs[8][128][768], ws[3072][768], bs[3072];

int main(void) {
    xs[0][0][0] = ws[1][0] = bs[0] = bs[1] = 1;

    mf_tensor x = mf_wrap(xs, MF_F32, MF_SHAPE(8, 128, 768));
    mf_tensor w = mf_wrap(ws, MF_F32, MF_SHAPE(3072, 768));
    mf_tensor b = mf_wrap(bs, MF_F32, MF_SHAPE(3072));
    mf_tensor y = {0};
    if (mf_linear(NULL, &y, &x, &w, &(mf_linear_options){.bias = &b, .activation = MF_GELU})) {
        fprintf(stderr, "%s\n", mf_error_message());
        return 1;
    }

    const float *ys = y.data;
    printf("%f %f\n", ys[0], ys[1]); /* gelu(1) and gelu(2) */
    mf_free(&y);
    return 0;
}
