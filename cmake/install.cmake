# What `cmake --install` gives. No file names the prefix, so the tree can be moved as a whole.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/matfuse)

install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS matfuse matfuse_static matfuse_blas EXPORT matfuse)
if(TARGET matfuse_cuda)
  install(TARGETS matfuse_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

install(EXPORT matfuse NAMESPACE matfuse:: FILE matfuse-targets.cmake DESTINATION ${package_folder})
# A program keeps working with every later release.
write_basic_package_version_file(matfuse-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/matfuse-config.cmake ${PROJECT_BINARY_DIR}/matfuse-config-version.cmake
  DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
foreach(name matfuse matfuse-blas)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
