find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(FATAL_ERROR "The C tests need cmocka. Install libcmocka-dev (Debian, Ubuntu), "
                      "libcmocka-devel (Fedora) or cmocka (conda-forge).")
endif()

# What every test program needs, apart from the library under test.
add_library(matfuse_testing INTERFACE)
target_include_directories(matfuse_testing INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(matfuse_testing SYSTEM INTERFACE ${CMOCKA_INCLUDE_DIR})
target_link_libraries(matfuse_testing INTERFACE
  matfuse_private ${CMOCKA_LIBRARY} Threads::Threads m)
# A sanitizer makes a product many times slower, so the tests then run fewer and smaller ones.
string(REPLACE "," "+" sanitizers "${MATFUSE_SANITIZE}")
target_compile_definitions(matfuse_testing INTERFACE INSTRUMENTED=$<BOOL:${sanitizers}>)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(matfuse_test_support STATIC ${support})
target_link_libraries(matfuse_test_support PUBLIC matfuse_testing)

# The library with plain C in its AVX-512 slot, which runs every kernel body at that width and with
# those tiles on any CPU. Its speed is that of fma(), so more optimisation would only slow the build.
# It shares nothing new between threads, so TSan, under which it is slow to build, does without.
if(NOT MATFUSE_SANITIZE MATCHES thread)
  matfuse_add_kernels(model avx512 ${CMAKE_CURRENT_SOURCE_DIR}/avx512_model.h DOTS FLAGS -O1)
  set(model_sets ${MATFUSE_KERNEL_SETS} model)
  list(REMOVE_ITEM model_sets avx512)
  matfuse_add_library(matfuse_model STATIC ${model_sets})
  set(numeric_tests
    test_activations test_attention test_casts test_pointwise test_properties test_quantized
    test_rows test_same_bits test_types)
endif()

function(matfuse_add_test name objects library)
  add_executable(${name} $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(${name} PRIVATE matfuse_test_support ${library})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_library(${name}_objects OBJECT ${source})
  target_link_libraries(${name}_objects PRIVATE matfuse_testing)
  matfuse_add_test(${name} ${name}_objects matfuse_static)
  if(MATFUSE_X86 AND name IN_LIST numeric_tests)
    matfuse_add_test(${name}_model ${name}_objects matfuse_model)
  endif()
endforeach()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/vector/CMakeLists.txt)
  add_subdirectory(vector)
endif()
