foreach(name first demo graph cuda)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE matfuse::matfuse matfuse_warnings m)
endforeach()

# Their products are too large to be quick in a slow build.
if(MATFUSE_TESTS AND NOT MATFUSE_INSTRUMENTED)
  add_test(NAME example_first COMMAND first)
  set_tests_properties(example_first PROPERTIES PASS_REGULAR_EXPRESSION "^0.841345 1.954500\n$")
  add_test(NAME example_demo COMMAND demo)
  add_test(NAME example_graph COMMAND graph)
  # 1 + silu(1) is 1.7310586.
  set_tests_properties(example_graph PROPERTIES
    PASS_REGULAR_EXPRESSION "2 products merged.*\n1 rows of 1.73106\n100 rows of 1.73106\n")
endif()
