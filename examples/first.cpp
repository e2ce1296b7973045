/* The first program in C++: y = gelu(x @ w.T + b), as one fused product. */
#include <matfuse.h>

#include <iostream>
#include <vector>

int main() {
    const size_t batch = 8, tokens = 128, inputs = 768, outputs = 3072;
    std::vector<float> xs(batch * tokens * inputs), ws(outputs * inputs), bs(outputs);
    std::vector<float> ys(batch * tokens * outputs);
    xs[0] = ws[inputs] = bs[0] = bs[1] = 1;

    mf_tensor x = mf_wrap(xs.data(), MF_F32, MF_SHAPE(batch, tokens, inputs));
    mf_tensor w = mf_wrap(ws.data(), MF_F32, MF_SHAPE(outputs, inputs));
    mf_tensor b = mf_wrap(bs.data(), MF_F32, MF_SHAPE(bs.size()));
    mf_tensor y = mf_wrap(ys.data(), MF_F32, MF_SHAPE(batch, tokens, outputs));

    mf_linear_options options{};
    options.bias = &b;
    options.activation = MF_GELU;
    if (mf_linear(nullptr, &y, &x, &w, &options) != MF_OK) {
        std::cerr << mf_error_message() << '\n';
        return 1;
    }

    std::cout << ys[0] << ' ' << ys[1] << '\n'; /* gelu(1) and gelu(2) */
}
