# The installed tree can be moved: everything in it finds the rest through $ORIGIN.
# Each module in lib/ferry installs itself.

install(TARGETS ferry ferry_core ferry_cli RUNTIME_DEPENDENCY_SET carried
  RUNTIME DESTINATION bin
  LIBRARY DESTINATION lib)
install(DIRECTORY include/ferry DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/ferry)

# The small libraries that another machine may lack come along. The C and C++ runtimes belong to
# the machine, whose GPU drivers need its own.
install(RUNTIME_DEPENDENCY_SET carried
  PRE_INCLUDE_REGEXES "^lib(fmt|hwy|gomp|omp|z|exif|jpeg|png16)[._]"
  PRE_EXCLUDE_REGEXES "."
  LIBRARY DESTINATION lib)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ferry-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ferry-config.cmake ${PROJECT_BINARY_DIR}/ferry-config-version.cmake
  DESTINATION lib/cmake/ferry)
