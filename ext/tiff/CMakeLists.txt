# From 4.5 on each file has its own error handlers, so a program's own use of libtiff is undisturbed.
find_package(TIFF 4.5 QUIET)
if(NOT TIFF_FOUND)
  message(STATUS "libtiff 4.5 or later was not found, so ferry will not read TIFF pictures")
  return()
endif()

ferry_add_extension(tiff)
target_link_libraries(ferry_tiff PRIVATE TIFF::TIFF ${CMAKE_DL_LIBS})
# A conda environment's libtiff is outside the loader's folders.
set_target_properties(ferry_tiff PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
