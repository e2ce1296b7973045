# Gives matfuse::matfuse, matfuse::static and matfuse::blas.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/matfuse-targets.cmake)
