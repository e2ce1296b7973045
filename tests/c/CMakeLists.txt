find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(FATAL_ERROR "The C tests need cmocka. Install libcmocka-dev (Debian, Ubuntu), "
                      "libcmocka-devel (Fedora) or cmocka (conda-forge).")
endif()

#What every test program needs, apart from the library under test.
add_library(matfuse_testing INTERFACE)
target_include_directories(matfuse_testing INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(matfuse_testing SYSTEM INTERFACE ${CMOCKA_INCLUDE_DIR})
target_link_libraries(matfuse_testing INTERFACE
  matfuse_private ${CMOCKA_LIBRARY} Threads::Threads m)
target_compile_definitions(matfuse_testing INTERFACE INSTRUMENTED=$<BOOL:${MATFUSE_INSTRUMENTED}>
  EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING_EMULATOR}>)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(matfuse_test_support STATIC ${support})
target_link_libraries(matfuse_test_support PUBLIC matfuse_testing)

# The library with plain C in its AVX-512 slot, which runs every kernel body at that width and with
# those tiles on any CPU. Its speed is that of fma(), so more optimisation would only slow the build.
# It shares nothing new between threads, so TSan, under which it is slow to build, does without.
if(MATFUSE_X86 AND NOT CMAKE_CROSSCOMPILING AND NOT MATFUSE_SANITIZE MATCHES thread)
  matfuse_add_kernels(model avx512 ${CMAKE_CURRENT_SOURCE_DIR}/avx512_model.h FLAGS -O1
    WITH BYTE_QUADS BF16_PAIRS)
  # Its AVX2 kernels are the real ones, but for a model of AVX-VNNI.
  matfuse_add_kernels(vnni_model avx2 ${CMAKE_CURRENT_SOURCE_DIR}/avx_vnni_model.h LIKE avx2
    FLAGS ${MATFUSE_AVX2_FLAGS} -O1 WITH BYTE_QUADS)
  set(model_sets ${MATFUSE_KERNEL_SETS} model vnni_model)
  list(REMOVE_ITEM model_sets avx2 avx512)
  matfuse_add_library(matfuse_model STATIC ${model_sets})
  set(numeric_tests
    test_activations test_attention test_attention_segments test_block_scales test_byte_families
    test_casts test_coded_products test_float_flags test_functions test_gram
    test_grouped test_methods test_pointwise test_properties test_quantized test_reductions
    test_rotary test_rows test_same_bits test_subnormals test_types test_unpack)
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
  if(name IN_LIST numeric_tests)
    matfuse_add_test(${name}_model ${name}_objects matfuse_model)
  endif()
endforeach()

target_link_options(test_balance PRIVATE
  LINKER:--wrap=mf_team_run_job,--wrap=mf_run_batch,--wrap=mf_pack_rows,--wrap=mf_pack_panels)
target_link_options(test_pool PRIVATE LINKER:--wrap=syscall,--wrap=sched_yield,--wrap=mf_nanoseconds
  LINKER:--wrap=pthread_getaffinity_np,--wrap=pthread_setaffinity_np,--wrap=mf_current_cpu)
target_link_options(test_many_cores PRIVATE LINKER:--wrap=mf_pack_shared)
target_link_options(test_faults PRIVATE
  LINKER:--wrap=posix_memalign,--wrap=free,--wrap=pthread_create)
target_link_options(test_memory PRIVATE
  LINKER:--wrap=posix_memalign,--wrap=free,--wrap=mf_nanoseconds)
target_link_options(test_plan_cache PRIVATE LINKER:--wrap=mf_describe_product)
# By default TSan waits a second at every exit.
set_tests_properties(test_faults PROPERTIES ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)

add_library(test_blas_objects OBJECT shared/test_blas.c)
target_link_libraries(test_blas_objects PRIVATE matfuse_testing)
matfuse_add_test(test_blas test_blas_objects matfuse_blas)

add_executable(test_unloading shared/test_unloading.c)
target_link_libraries(test_unloading PRIVATE matfuse_testing ${CMAKE_DL_LIBS})
target_compile_definitions(test_unloading PRIVATE
  BLAS_FILE="$<TARGET_FILE:matfuse_blas>" LIBRARY_FILE="$<TARGET_FILE:matfuse>")
add_dependencies(test_unloading matfuse_blas)
add_test(NAME test_unloading COMMAND test_unloading)

add_executable(fingerprint fingerprint.c)
target_link_libraries(fingerprint PRIVATE matfuse_test_support matfuse_static)
if(TARGET matfuse_model)
  add_executable(fingerprint_model fingerprint.c)
  target_link_libraries(fingerprint_model PRIVATE matfuse_test_support matfuse_model)
endif()

add_subdirectory(vector)
