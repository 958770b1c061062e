set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI was not found, so ferry will train in one process only")
  return()
endif()

ferry_add_extension(mpi)
target_link_libraries(ferry_mpi PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
# A cluster's MPI is often outside the loader's folders.
set_target_properties(ferry_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
