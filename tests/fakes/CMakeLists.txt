# Stand-ins for vendors' libraries. The tests copy them under the real names.
add_custom_target(fakes)
set(names cuda cudnn cublas nccl opencl module host)
if(TARGET ferry_mpi)
  list(APPEND names mpi)
endif()
foreach(name IN LISTS names)
  add_library(fake_${name} MODULE ${name}.cpp)
  target_link_libraries(fake_${name} PRIVATE ferry_core)
  set_target_properties(fake_${name} PROPERTIES
    OUTPUT_NAME ${name}
    PREFIX ""
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fakes)
  add_dependencies(fakes fake_${name})
endforeach()
target_link_options(fake_cuda PRIVATE LINKER:-soname,libcuda.so.1)
target_sources(fake_cuda PRIVATE ptx.cpp)
set_source_files_properties(ptx.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET ferry_mpi)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  target_link_libraries(fake_mpi PRIVATE MPI::MPI_CXX)
endif()
