# libmatfuse_cuda.so, the module that libmatfuse loads at the first CUDA tensor.

if(MATFUSE_CUDA STREQUAL "AUTO")
  find_package(CUDAToolkit 12.5 QUIET)
  include(CheckLanguage)
  if(CUDAToolkit_FOUND AND NOT CMAKE_CUDA_COMPILER)
    set(ENV{PATH} "${CUDAToolkit_BIN_DIR}:$ENV{PATH}")
    check_language(CUDA)
  endif()
  if(NOT TARGET CUDA::cublasLt OR NOT CMAKE_CUDA_COMPILER)
    return()
  endif()
elseif(MATFUSE_CUDA)
  find_package(CUDAToolkit 12.5 REQUIRED)
else()
  return()
endif()

# Later GPUs compile the PTX that comes with sm_90.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)

# The host code, which the tests also link with a double of the libraries. The core's symbols are
# hidden, so the module has a copy of the little that it needs.
file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.c)
add_library(matfuse_cuda_objects OBJECT ${cuda_sources}
  src/core/error.c src/core/pointwise.c src/core/problem.c src/core/tensor.c src/core/types.c)
target_link_libraries(matfuse_cuda_objects PRIVATE matfuse_private)
target_include_directories(matfuse_cuda_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# It stays loaded, since its handles and memory pools last as long as the process.
set(MATFUSE_CUDA_LINK_OPTIONS LINKER:-z,nodelete LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/cuda/exports.map)

add_library(matfuse_cuda MODULE $<TARGET_OBJECTS:matfuse_cuda_objects> src/cuda/kernels.cu)
target_include_directories(matfuse_cuda PRIVATE include src)
target_compile_options(matfuse_cuda PRIVATE $<$<BOOL:${MATFUSE_WERROR}>:--Werror=all-warnings>)
target_link_libraries(matfuse_cuda PRIVATE CUDA::cublas CUDA::cublasLt Threads::Threads)
target_link_options(matfuse_cuda PRIVATE ${MATFUSE_CUDA_LINK_OPTIONS})
set_target_properties(matfuse_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
  INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
