find_package(CLI11 REQUIRED)
ferry_credit_header(CLI/CLI.hpp)

ferry_sources(sources ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src/descriptions)
add_executable(ferry_cli ${sources})
target_link_libraries(ferry_cli PRIVATE ferry ferry_core CLI11::CLI11 nlohmann_json::nlohmann_json)
# The command spends its time inside the library, so only its size matters.
target_compile_options(ferry_cli PRIVATE $<IF:$<CONFIG:Release>,-Os,-O0>)
set_target_properties(ferry_cli PROPERTIES
  OUTPUT_NAME ferry
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/ferry")
