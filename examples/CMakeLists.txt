foreach(name first demo cuda)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE matfuse::matfuse matfuse_warnings m)
endforeach()

# Their products are too large to be quick under a sanitizer.
if(MATFUSE_TESTS AND NOT MATFUSE_SANITIZE)
  add_test(NAME example_first COMMAND first)
  set_tests_properties(example_first PROPERTIES PASS_REGULAR_EXPRESSION "^0.841345 1.954500\n$")
  add_test(NAME example_demo COMMAND demo)
endif()
