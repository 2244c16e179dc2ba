# find_package(clBLAS) gives the target clBLAS, CLBLAS_INCLUDE_DIRS and CLBLAS_LIBRARIES.
include(CMakeFindDependencyMacro)
find_dependency(OpenCL)

get_filename_component(CLBLAS_INCLUDE_DIRS "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
get_filename_component(CLBLAS_LIBRARY_DIRS "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
set(CLBLAS_LIBRARIES clBLAS)

if(NOT TARGET clBLAS)
  add_library(clBLAS SHARED IMPORTED)
  set_target_properties(clBLAS PROPERTIES
    IMPORTED_LOCATION "${CLBLAS_LIBRARY_DIRS}/libclBLAS.so.@version"
    IMPORTED_SONAME "libclBLAS.so.@major"
    INTERFACE_INCLUDE_DIRECTORIES "${CLBLAS_INCLUDE_DIRS}"
    INTERFACE_LINK_LIBRARIES OpenCL::OpenCL)
endif()
