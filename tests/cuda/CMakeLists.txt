set(support_folder ${PROJECT_SOURCE_DIR}/tests/c)

add_library(cuda_double SHARED double/cublas.c double/cublas_lt.c double/memory.c double/product.c
  double/record.c double/runtime.c
  ${support_folder}/support/random.c ${support_folder}/support/types.c)
target_include_directories(cuda_double PRIVATE ${support_folder})
target_include_directories(cuda_double SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_double PRIVATE matfuse_private Threads::Threads m)
# With a version on its symbols, the real libraries that PyTorch loads cannot take their place.
target_link_options(cuda_double PRIVATE LINKER:--default-symver)

# The module's real host code, on the double.
add_library(matfuse_cuda_on_double MODULE $<TARGET_OBJECTS:matfuse_cuda_objects> double/kernels.c)
target_link_libraries(matfuse_cuda_on_double PRIVATE matfuse_private cuda_double Threads::Threads m)
target_link_options(matfuse_cuda_on_double PRIVATE ${MATFUSE_CUDA_LINK_OPTIONS})

# The random cases of tests/c, with a plain runner in the place of cmocka.
file(GLOB support CONFIGURE_DEPENDS ${support_folder}/support/*.c)
add_library(cuda_test_support STATIC ${support} support/layers.c support/runner.c)
target_include_directories(cuda_test_support PUBLIC . ${support_folder})
target_compile_definitions(cuda_test_support PUBLIC PLAIN_RUNNER
  INSTRUMENTED=$<BOOL:${MATFUSE_INSTRUMENTED}>)
target_link_libraries(cuda_test_support PUBLIC matfuse_private matfuse Threads::Threads m)

# matfuse_add_cuda_program(<name> double|gpu) builds test_<name>.c as test_<place>_<name>.
function(matfuse_add_cuda_program name place)
  set(target test_${place}_${name})
  add_executable(${target} test_${name}.c support/gpu.c)
  target_compile_definitions(${target} PRIVATE ON_DOUBLE=$<STREQUAL:${place},double>)
  if(place STREQUAL "double")
    target_link_libraries(${target} PRIVATE cuda_test_support cuda_double)
    add_dependencies(${target} matfuse_cuda_on_double)
  else()
    target_link_libraries(${target} PRIVATE cuda_test_support CUDA::cudart)
    add_dependencies(${target} matfuse_cuda)
  endif()
endfunction()

# matfuse_add_cuda_test(<name> double|gpu <suffix> [VARIABLE=value]...)
function(matfuse_add_cuda_test name place suffix)
  set(module $<IF:$<STREQUAL:${place},double>,matfuse_cuda_on_double,matfuse_cuda>)
  add_test(NAME test_${place}_${name}${suffix}
    COMMAND ${CMAKE_COMMAND} -E env MATFUSE_CUDA_MODULE=$<TARGET_FILE:${module}> ${ARGN}
            $<TARGET_FILE:test_${place}_${name}>)
endfunction()

set(shared_tests pitfalls pointwise products runtime)
set(no_lt MATFUSE_DISABLE_CUBLASLT=1)

# Only one of them has threads, and the others are slow under TSan.
if(MATFUSE_TESTS AND MATFUSE_SANITIZE MATCHES thread)
  matfuse_add_cuda_program(runtime double)
  matfuse_add_cuda_test(runtime double "")
elseif(MATFUSE_TESTS)
  foreach(name ${shared_tests} calls failures)
    matfuse_add_cuda_program(${name} double)
    matfuse_add_cuda_test(${name} double "")
  endforeach()
  foreach(name calls pitfalls products runtime)
    matfuse_add_cuda_test(${name} double _no_lt ${no_lt})
    matfuse_add_cuda_test(${name} double _sm80 MATFUSE_TEST_GPU=1)
  endforeach()
  matfuse_add_cuda_test(products double _no_algorithm MATFUSE_TEST_NO_ALGORITHM=1)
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

# The sanitizers see nothing in NVIDIA's libraries or on a GPU, so their builds do without nvcc.
if(MATFUSE_SANITIZE)
  set_target_properties(matfuse_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# These are built with no GPU too, which shows that they link.
add_executable(bench_gpu ${PROJECT_SOURCE_DIR}/bench/gpu.c)
target_link_libraries(bench_gpu PRIVATE matfuse matfuse_warnings CUDA::cudart CUDA::cublas m)
add_custom_target(gpu_programs)
add_dependencies(gpu_programs bench_gpu)
foreach(name ${shared_tests})
  matfuse_add_cuda_program(${name} gpu)
  add_dependencies(gpu_programs test_gpu_${name})
  if(MATFUSE_GPU_TESTS)
    matfuse_add_cuda_test(${name} gpu "")
    if(NOT name STREQUAL "pointwise")
      matfuse_add_cuda_test(${name} gpu _no_lt ${no_lt})
    endif()
  endif()
endforeach()

if(MATFUSE_TESTS)
  add_executable(test_cuda_libraries test_libraries.c ${PROJECT_SOURCE_DIR}/src/cuda/descriptors.c)
  target_link_libraries(test_cuda_libraries PRIVATE cuda_test_support CUDA::cublasLt CUDA::cudart)
  target_compile_definitions(test_cuda_libraries PRIVATE MODULE_PATH="$<TARGET_FILE:matfuse_cuda>"
    CHOSEN_ARCHITECTURES=$<BOOL:$CACHE{CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}>)
  add_dependencies(test_cuda_libraries matfuse_cuda)
  add_test(NAME test_cuda_libraries COMMAND test_cuda_libraries)
endif()
