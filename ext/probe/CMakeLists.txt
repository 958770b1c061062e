add_executable(ferry_probe main.cpp)
target_link_libraries(ferry_probe PRIVATE ferry_core)
set_target_properties(ferry_probe PROPERTIES
  OUTPUT_NAME probe
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferry
  INSTALL_RPATH "$ORIGIN/..")
install(TARGETS ferry_probe RUNTIME DESTINATION lib/ferry)
set_property(GLOBAL APPEND PROPERTY ferry_modules ferry_probe)
