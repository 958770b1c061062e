# The installed tree: the runtime, the command, and what it takes to build against them.

# The names of local functions would be a fifth of the libraries' size. The build tree keeps them.
install(CODE "$<$<CONFIG:Release>:set(CMAKE_INSTALL_DO_STRIP ON)>")
ferry_install_runtime()
if(TARGET ferry_cli)
  install(TARGETS ferry_cli RUNTIME DESTINATION bin)
endif()
install(DIRECTORY include/ferry DESTINATION include)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/ferry)
install(DIRECTORY docs examples DESTINATION share/doc/ferry PATTERN __pycache__ EXCLUDE)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ferry-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/ferry-config.cmake.in ferry-config.cmake @ONLY)
configure_file(cmake/ferry.pc.in ferry.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ferry-config.cmake ${PROJECT_BINARY_DIR}/ferry-config-version.cmake
  DESTINATION lib/cmake/ferry)
install(FILES ${PROJECT_BINARY_DIR}/ferry.pc DESTINATION lib/pkgconfig)
