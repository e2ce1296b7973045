# Compiler settings. matfuse_warnings is for all of the project's C, and matfuse_private is for code
# that includes the library's own headers.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(MATFUSE_X86 ON)
endif()
set(MATFUSE_AVX2_FLAGS -mavx2 -mfma -mf16c)
set(MATFUSE_AVX512_FLAGS ${MATFUSE_AVX2_FLAGS} -mavx512f -mavx512vl -mavx512dq -mavx512bw)

if(MATFUSE_SANITIZE)
  add_compile_options(-fsanitize=${MATFUSE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MATFUSE_SANITIZE})
endif()

add_library(matfuse_warnings INTERFACE)
target_compile_options(matfuse_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
  $<$<BOOL:${MATFUSE_WERROR}>:-Werror>)

add_library(matfuse_private INTERFACE)
target_link_libraries(matfuse_private INTERFACE matfuse_warnings)
target_include_directories(matfuse_private INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(matfuse_private INTERFACE _GNU_SOURCE)
# The same bits on every instruction set need every rounding to be where the source puts it.
target_compile_options(matfuse_private INTERFACE
  -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
