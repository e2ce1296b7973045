add_library(fuzz_input OBJECT input.c)
target_link_libraries(fuzz_input PUBLIC matfuse_private)

foreach(name fuzz_tensors fuzz_graph fuzz_packed)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE fuzz_input matfuse_static)
  if(MATFUSE_FUZZ)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  else()
    target_sources(${name} PRIVATE seeded.c ../c/support/random.c)
    target_link_libraries(${name} PRIVATE m)
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()

# All but the kernels, which Clang takes minutes each to instrument. Inaccessible pages watch those.
if(MATFUSE_FUZZ)
  foreach(target matfuse_objects fuzz_input fuzz_tensors fuzz_graph fuzz_packed)
    target_compile_options(${target} PRIVATE -O1 -g1 -fsanitize=fuzzer-no-link,address,undefined
      -fno-sanitize-recover=all)
  endforeach()
endif()
