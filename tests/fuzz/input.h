/* Reads a fuzzer's bytes as choices. Past their end every choice is 0, which is the plainest. */
#pragma once

#include "matfuse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void start_input(const uint8_t *data, size_t size);
bool has_input(void);

/* From 0 to count - 1, for a count of up to 256. */
int choose(int count);

/* True for one byte in 32. */
bool rarely(void);

/* Negative, or at the edge of a type or of a limit. */
int64_t extreme(void);

/* Mostly from `low` to `high`, and rarely extreme. */
int mostly_between(int low, int high);

mf_scalar any_scalar(void);

/* Up to 320 KiB, with an inaccessible page at one end. It lasts until the next input. */
uint8_t *take_block(size_t bytes);

/* Gives a tensor of any fields memory, if those let a call accept it: the bytes that it
 * spans, with an inaccessible page at one end. One that would need much is made smaller. */
void give_memory(mf_tensor *tensor);

/* Refuses a large block, so that no input takes long. */
extern const mf_allocator small_allocator;

/* Aborts unless the status is one of the API's, and a failure has a message. */
mf_status checked(mf_status status);

/* Aborts, with the library's latest message, unless the claim holds. */
void require(bool claim, const char *what);
