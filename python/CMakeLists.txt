find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(matfuse_python MODULE WITH_SOABI ${extension_sources})
set_target_properties(matfuse_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(matfuse_python PRIVATE matfuse_static matfuse_warnings ${CMAKE_DL_LIBS})
# Keeps the library's own symbols private, so that they cannot clash with a libmatfuse.so that the
# process has also loaded.
target_link_options(matfuse_python PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS matfuse_python LIBRARY DESTINATION matfuse COMPONENT python)
