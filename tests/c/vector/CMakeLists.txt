# Compares each vector header with the portable one at the same width.
add_executable(test_vector test_vector.c)
target_link_libraries(test_vector PRIVATE matfuse_test_support matfuse_static)
add_test(NAME test_vector COMMAND test_vector)

# add_operations(<symbol> <header> [flags...]) adds the tables <symbol>_f32 and <symbol>_f64.
function(add_operations symbol header)
  foreach(bits 32 64)
    set(target test_vector_${symbol}_f${bits})
    add_library(${target} OBJECT operations.c)
    target_link_libraries(${target} PRIVATE matfuse_private)
    target_compile_definitions(${target} PRIVATE
      MF_REAL_BITS=${bits} MF_VECTOR_HEADER="${header}" OPERATIONS=${symbol}_f${bits})
    target_compile_options(${target} PRIVATE -Wno-psabi ${ARGN})
    target_sources(test_vector PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endfunction()

set(model ${CMAKE_CURRENT_SOURCE_DIR}/model.h)
# Nothing in operations.c leads the compiler to use the dot-product instructions unasked.
if(MATFUSE_X86)
  add_operations(avx2 kernels/vector/avx2.h ${MATFUSE_AVX2_FLAGS} -mavxvnni)
  add_operations(avx512 kernels/vector/avx512.h ${MATFUSE_AVX512_FLAGS} -mavx512vnni -mavx512bf16)
  add_operations(portable_avx2 ${model} -DVECTOR_BYTES=32 -DVECTOR_FMA=1
    -DVECTOR_SIGNED_QUADS=0)
  add_operations(portable_avx512 ${model} -DVECTOR_BYTES=64 -DVECTOR_FMA=1
    -DVECTOR_SIGNED_QUADS=0 -DTILE_NARROWS=1 -DVECTOR_HAS_INTERLEAVE)
else()
  add_operations(neon kernels/vector/neon.h ${MATFUSE_I8MM_FLAGS})
  add_operations(portable_neon ${model} -DVECTOR_BYTES=16 -DVECTOR_FMA=1
    -DVECTOR_SIGNED_QUADS=1)
endif()
