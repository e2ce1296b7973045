set(support_folder ${PROJECT_SOURCE_DIR}/tests/c)

add_library(cuda_double SHARED double/cublas.c double/cublas_lt.c double/memory.c double/product.c
  double/record.c double/runtime.c
  ${support_folder}/support/random.c ${support_folder}/support/types.c)
target_include_directories(cuda_double PRIVATE ${support_folder})
target_include_directories(cuda_double SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_double PRIVATE matfuse_private Threads::Threads m)

# The module's real host code, on the double.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/double/kernels.c)
add_library(matfuse_cuda_on_double MODULE $<TARGET_OBJECTS:matfuse_cuda_objects> double/kernels.c)
target_link_libraries(matfuse_cuda_on_double PRIVATE matfuse_private cuda_double Threads::Threads m)
target_link_options(matfuse_cuda_on_double PRIVATE ${MATFUSE_CUDA_LINK_OPTIONS})
endif()

# Our kernels' threads, on the host. The test watches which kernel each launch names.
if(MATFUSE_TESTS)
  add_executable(test_cuda_kernel test_kernel.c double/kernels.c ${PROJECT_SOURCE_DIR}/src/cuda/map.c
    ${support_folder}/support/random.c)
  target_include_directories(test_cuda_kernel PRIVATE ${support_folder})
  target_link_libraries(test_cuda_kernel PRIVATE matfuse_private matfuse_static cuda_double m)
  target_link_options(test_cuda_kernel PRIVATE LINKER:--wrap=mf_cuda_launch)
  add_test(NAME test_cuda_kernel COMMAND test_cuda_kernel)
endif()
