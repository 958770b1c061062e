# The package is put together in lib/python, where its tests and PYTHONPATH can find it.
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers were not found. On Debian, install python3-dev.")
  endif()
  return()
endif()
set(package ${PROJECT_BINARY_DIR}/lib/python/ferry)

ferry_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/native)
add_library(ferry_python MODULE ${sources})
# With only the stable ABI, one build serves Python 3.10 and all that follow.
target_compile_definitions(ferry_python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_include_directories(ferry_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferry_python PRIVATE ferry dlpack::dlpack Python::Module)
set_target_properties(ferry_python PROPERTIES
  OUTPUT_NAME _native
  PREFIX ""
  SUFFIX .abi3.so
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/lib")

if(NOT SKBUILD)
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS ferry/*.py ferry/*.pyi ferry/py.typed)
  foreach(file IN LISTS files)
    configure_file(${file} ${package}/ COPYONLY)
  endforeach()
  file(CREATE_LINK ../../../bin ${package}/bin SYMBOLIC)
endif()
