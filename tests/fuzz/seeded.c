/* Without libFuzzer, a fuzzer is a test that runs on seeded random bytes. */
#include "../c/support/random.h"
#include "input.h"

static void run_on_random_bytes(const void *argument) {
    (void)argument;
    uint8_t bytes[600];
    /* Zeros make the plainest choices, so many of them take a case further. */
    int zeros = 1 + random_index(4);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = random_one_in(zeros) ? (uint8_t)random_bits() : 0;
    LLVMFuzzerTestOneInput(bytes, (size_t)random_index(sizeof bytes));
}

int main(void) {
    for_each_case(5000, run_on_random_bytes, 0);
    return 0;
}
