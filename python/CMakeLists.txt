find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(matfuse_python MODULE WITH_SOABI ${extension_sources})
set_target_properties(matfuse_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(matfuse_python PRIVATE matfuse_static matfuse_warnings ${CMAKE_DL_LIBS})
# Keeps the library's own symbols private, so that they cannot clash with a libmatfuse.so that the
# process has also loaded.
target_link_options(matfuse_python PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS matfuse_python LIBRARY DESTINATION matfuse COMPONENT python)

# The library looks for its CUDA module beside the extension. A process has one cuBLAS, so the module
# must find the one that PyTorch would: that of NVIDIA's wheels, in the folders of their releases 13
# and 12, before the toolkit's. The old tag, RPATH, puts them before LD_LIBRARY_PATH too.
if(TARGET matfuse_cuda)
  add_dependencies(matfuse_python matfuse_cuda)
  set_property(TARGET matfuse_cuda PROPERTY INSTALL_RPATH
    $ORIGIN/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib $ORIGIN/../nvidia/cublas/lib
    ${CUDAToolkit_LIBRARY_DIR})
  target_link_options(matfuse_cuda PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS matfuse_cuda LIBRARY DESTINATION matfuse COMPONENT python)
endif()
