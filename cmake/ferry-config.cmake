# For find_package(ferry). A generated export would also have to publish the private core library.
if(NOT TARGET ferry::ferry)
  get_filename_component(ferry_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(ferry::ferry SHARED IMPORTED)
  set_target_properties(ferry::ferry PROPERTIES
    IMPORTED_LOCATION "${ferry_prefix}/lib/libferry.so"
    IMPORTED_SONAME libferry.so
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${ferry_prefix}/include")
  unset(ferry_prefix)
endif()
