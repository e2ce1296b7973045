cmake_minimum_required(VERSION 3.18)

file(STRINGS include/matfuse/base.h version_lines REGEX "^#define MF_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(matfuse VERSION ${version} LANGUAGES C)

option(MATFUSE_TESTS "Build the C tests, which need cmocka" OFF)
option(MATFUSE_GPU_TESTS "Build the tests and benchmarks that need a GPU" OFF)
option(MATFUSE_FUZZ "Build the fuzzers with Clang's libFuzzer" OFF)
option(MATFUSE_EXAMPLES "Build the C examples" OFF)
option(MATFUSE_PYTHON "Build the Python extension" OFF)
option(MATFUSE_WERROR "Treat compiler warnings as errors" OFF)
set(MATFUSE_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if the toolkit is found")
set(MATFUSE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/kernels.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/core/*.c src/cpu/*.c src/ops/*.c src/graph/*.c)
add_library(matfuse_objects OBJECT ${sources})
target_link_libraries(matfuse_objects PRIVATE matfuse_private)
if(MATFUSE_X86)
  # GCC would clear a struct with `rep stos`, which is slower to start than a call on Zen 5.
  set(quick_clearing $<$<C_COMPILER_ID:GNU>:-mmemset-strategy=libcall:-1:noalign>)
endif()
target_compile_options(matfuse_objects PRIVATE ${quick_clearing})

matfuse_add_kernels(portable portable kernels/vector/portable.h)
matfuse_add_kernels(portable_fma portable_fma kernels/vector/portable.h BASE portable
  FLAGS -DVECTOR_FMA=1)
set(MATFUSE_KERNEL_SETS portable portable_fma)
if(MATFUSE_X86)
  # On Zen 3, where GCC's loops happen to start costs a product of a few rows up to 3%.
  matfuse_add_kernels(avx2 avx2 kernels/vector/avx2.h
    FLAGS ${MATFUSE_AVX2_FLAGS} $<$<C_COMPILER_ID:GNU>:-falign-loops=32>
    WITH BYTE_QUADS BYTE_QUADS_FLAGS -mavxvnni)
  matfuse_add_kernels(avx512 avx512 kernels/vector/avx512.h FLAGS ${MATFUSE_AVX512_FLAGS}
    WITH BYTE_QUADS BF16_PAIRS BYTE_QUADS_FLAGS -mavx512vnni BF16_PAIRS_FLAGS -mavx512bf16)
  list(APPEND MATFUSE_KERNEL_SETS avx2 avx512)
else()
  matfuse_add_kernels(neon neon kernels/vector/neon.h WITH BYTE_QUADS BYTE_MATRICES
    BYTE_QUADS_FLAGS ${MATFUSE_DOT_PRODUCT_FLAGS} BYTE_MATRICES_FLAGS ${MATFUSE_I8MM_FLAGS})
  list(APPEND MATFUSE_KERNEL_SETS neon)
endif()

matfuse_add_library(matfuse SHARED ${MATFUSE_KERNEL_SETS})
matfuse_add_library(matfuse_static STATIC ${MATFUSE_KERNEL_SETS})
set_target_properties(matfuse_static PROPERTIES OUTPUT_NAME matfuse EXPORT_NAME static)
target_link_options(matfuse PRIVATE LINKER:-Bsymbolic-functions)

file(GLOB blas_sources CONFIGURE_DEPENDS src/blas/*.c)
add_library(matfuse_blas SHARED ${blas_sources})
target_link_libraries(matfuse_blas PUBLIC matfuse PRIVATE matfuse_private ${CMAKE_DL_LIBS})
# A vector load of arguments that have just been stored one by one stalls.
target_compile_options(matfuse_blas PRIVATE -fno-tree-slp-vectorize ${quick_clearing})
# With --as-needed, a linker would drop the library from a program that calls it only through LAPACK.
target_link_options(matfuse_blas INTERFACE
  LINKER:--push-state,--no-as-needed,$<TARGET_LINKER_FILE:matfuse::blas>,--pop-state)
set_target_properties(matfuse_blas PROPERTIES EXPORT_NAME blas INSTALL_RPATH $ORIGIN)
set_target_properties(matfuse matfuse_blas PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_library(matfuse::matfuse ALIAS matfuse)
add_library(matfuse::static ALIAS matfuse_static)
add_library(matfuse::blas ALIAS matfuse_blas)

include(cmake/cuda.cmake)
include(cmake/install.cmake)

if(MATFUSE_TESTS OR MATFUSE_GPU_TESTS)
  enable_testing()
endif()
if(MATFUSE_TESTS)
  add_subdirectory(tests/c)
endif()
if(MATFUSE_TESTS OR MATFUSE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(TARGET matfuse_cuda_objects AND (MATFUSE_TESTS OR MATFUSE_GPU_TESTS))
  add_subdirectory(tests/cuda)
endif()
if(MATFUSE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(MATFUSE_PYTHON)
  add_subdirectory(python)
endif()
