# matfuse_add_kernels(<set> <symbol> <header> [flags...])
# Compiles the kernel bodies over one vector header, once for each type, into the tables
# mf_kernels_<symbol>_f32 and _f64.
function(matfuse_add_kernels set symbol header)
  foreach(bits 32 64)
    set(target matfuse_${set}_f${bits})
    add_library(${target} OBJECT ${PROJECT_SOURCE_DIR}/src/kernels/table.c)
    target_link_libraries(${target} PRIVATE matfuse_private)
    target_compile_definitions(${target} PRIVATE
      MF_REAL_BITS=${bits} MF_VECTOR_HEADER="${header}" MF_TABLE=mf_kernels_${symbol}_f${bits})
    # Vectors are passed only between static functions, so their calling convention is no concern.
    target_compile_options(${target} PRIVATE -Wno-psabi ${ARGN})
  endforeach()
endfunction()

# matfuse_add_library(<name> SHARED|STATIC <set>...)
# Links the library with the given kernel sets.
function(matfuse_add_library name kind)
  add_library(${name} ${kind} $<TARGET_OBJECTS:matfuse_objects>)
  foreach(set ${ARGN})
    target_sources(${name} PRIVATE
      $<TARGET_OBJECTS:matfuse_${set}_f32> $<TARGET_OBJECTS:matfuse_${set}_f64>)
  endforeach()
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${name} PRIVATE Threads::Threads m)
endfunction()
