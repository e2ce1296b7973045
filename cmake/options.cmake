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
elseif(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  message(FATAL_ERROR "matfuse runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
set(MATFUSE_DOT_PRODUCT_FLAGS -march=armv8.2-a+dotprod)
set(MATFUSE_I8MM_FLAGS ${MATFUSE_DOT_PRODUCT_FLAGS}+i8mm)
set(MATFUSE_AVX2_FLAGS -mavx2 -mfma -mf16c)
set(MATFUSE_AVX512_FLAGS ${MATFUSE_AVX2_FLAGS} -mavx512f -mavx512vl -mavx512dq -mavx512bw)

if(MATFUSE_SANITIZE)
  add_compile_options(-fsanitize=${MATFUSE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MATFUSE_SANITIZE})
endif()

# In these builds a product is many times slower, so the tests run fewer and smaller ones.
if(MATFUSE_SANITIZE OR CMAKE_CROSSCOMPILING OR CMAKE_C_FLAGS MATCHES --coverage)
  set(MATFUSE_INSTRUMENTED ON)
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
# Unoptimised, the kernels are a hundred times slower and outgrow the stack. So a build that names
# no level, as a parent project's may not, gets one. To debug them, ask for -O0 or -Og.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if(NOT " ${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${build_type}}" MATCHES " -O")
  target_compile_options(matfuse_private INTERFACE -O3)
endif()
# The same bits on every instruction set need every rounding to be where the source puts it.
target_compile_options(matfuse_private INTERFACE
  -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
