/* What the manual's C snippets use without declaring it. */
#include <matfuse.h>
#include <stdio.h>

enum { SIDE = 64 };

float xs[8 * 128 * 768], ws[3072 * 768], bs[3072];
mf_tensor a, b, c, k, mask, out, q, skip, up, v, w, x; /* square matrices */
mf_tensor bias, gain, cosines, sines;                  /* rows */

static void snippet(void);

int main(void) {
    mf_tensor *matrices[] = {&a, &b, &c, &k, &mask, &out, &q, &skip, &up, &v, &w, &x};
    static float values[sizeof matrices / sizeof *matrices][SIDE][SIDE], rows[3][SIDE];
    for (size_t i = 0; i < sizeof matrices / sizeof *matrices; i++)
        *matrices[i] = mf_wrap(values[i], MF_F32, MF_SHAPE(SIDE, SIDE));
    bias = mf_wrap(rows[0], MF_F32, MF_SHAPE(SIDE));
    gain = mf_wrap(rows[1], MF_F32, MF_SHAPE(SIDE));
    cosines = sines = mf_wrap(rows[2], MF_F32, MF_SHAPE(SIDE / 2));

    snippet();

    /* Snippets ignore statuses, but any call that failed has left its message. */
    fputs(mf_error_message(), stderr);
    return *mf_error_message() != '\0';
}
