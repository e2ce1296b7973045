/* An executor on the threads of an OpenMP runtime that the process has loaded, such as PyTorch's.
 */
#pragma once

/* `parallel` is the address of that runtime's GOMP_parallel. */
void run_on_openmp(void *parallel, int count, void (*task)(void *, int), void *argument);
