# Not find_package: Debian's package file fails the whole configuration if OpenCL's is missing.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  message(STATUS "oneDNN was not found, so the CPU will use ferry's own convolution and matmul")
  return()
endif()

ferry_add_extension(onednn)
target_include_directories(ferry_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(ferry_onednn PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Unlike a RUNPATH, an RPATH also serves a carried oneDNN's own needs.
target_link_options(ferry_onednn PRIVATE LINKER:--disable-new-dtags)
