find_package(GTest REQUIRED)
get_property(modules GLOBAL PROPERTY ferry_modules)

# Tests spend their time inside the library, so optimising them would only slow the build.
add_compile_options(-O0)

# Builds the folder NAME as one test program, linked with the libraries that follow.
function(ferry_add_tests name)
  ferry_sources(sources ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name})
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${name}_tests PRIVATE ferry_core GTest::gmock GTest::gtest_main ${ARGN})
  list(LENGTH sources count)
  if(count GREATER 2)
    ferry_precompile(${name}_tests <gmock/gmock.h> <filesystem> <random>)
  endif()
  set_target_properties(${name}_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(modules)
    add_dependencies(${name}_tests ${modules})
  endif()
  add_test(NAME ${name} COMMAND ${name}_tests)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT FERRY_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

ferry_add_tests(core hwy::hwy OpenMP::OpenMP_CXX)
file(GLOB problem_sources CONFIGURE_DEPENDS support/problems*.cpp)
target_sources(core_tests PRIVATE ${problem_sources})
add_library(old_onednn MODULE support/old_onednn.cpp)
set_target_properties(old_onednn PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(core_tests old_onednn)
set_property(SOURCE core/cpu_test.cpp PROPERTY
  COMPILE_DEFINITIONS OLD_ONEDNN="$<TARGET_FILE:old_onednn>")

ferry_add_tests(selection ZLIB::ZLIB)
ferry_add_tests(library ferry)
ferry_add_tests(nn ferry)
ferry_add_tests(training ferry)
ferry_add_tests(layers ferry ZLIB::ZLIB)
ferry_add_tests(files ferry ZLIB::ZLIB)
ferry_add_tests(cli ferry ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_dependencies(cli_tests ferry_cli)
ferry_add_tests(onnx ferry ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_dependencies(onnx_tests ferry_cli)

# The manual's pages are the only copy of their code. All else in them is blanked, line for line.
ferry_add_tests(manual ferry)
target_include_directories(manual_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
foreach(page guide data distributed reference from-flux-and-pytorch)
  set(text ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  add_custom_command(OUTPUT ${page}.inc DEPENDS ${text} VERBATIM
    COMMAND sed -e "/^```cpp$/,/^```$/!s/.*//" -e "s/^```.*//" ${text} > ${page}.inc)
  list(APPEND manual_code ${page}.inc)
endforeach()
add_custom_target(manual_code DEPENDS ${manual_code})
add_dependencies(manual_tests manual_code)

# Programs that scripts build. scripts/fuzz compiles its own copy of the parsers, with Clang.
add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
target_link_libraries(fuzz_parsers PRIVATE ferry_core)
add_executable(time_loader benchmarks/time_loader.cpp)
target_link_libraries(time_loader PRIVATE ferry)
set_target_properties(time_loader PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_subdirectory(fakes)
ferry_add_tests(extensions ferry nlohmann_json::nlohmann_json)
target_compile_definitions(extensions_tests PRIVATE FERRY_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(extensions_tests fakes ferry_cli)

# `ranks` runs alone here, and as each rank of the jobs that `distributed` starts.
ferry_add_tests(ranks ferry)
ferry_add_tests(distributed ferry ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_sources(distributed_tests PRIVATE extensions/machine.cpp)
target_compile_definitions(distributed_tests PRIVATE
  FERRY_BUILD_DIR="${PROJECT_BINARY_DIR}" FERRY_MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(distributed_tests fakes ferry_cli ranks_tests)

# Test programs find these beside themselves.
file(GLOB_RECURSE fixtures RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
  fixtures/*.safetensors fixtures/*.npz fixtures/*.onnx fixtures/*.pb)
foreach(fixture IN LISTS fixtures)
  configure_file(${fixture} ${fixture} COPYONLY)
endforeach()
configure_file(${PROJECT_SOURCE_DIR}/docs/onnx.md fixtures/onnx.md COPYONLY)

add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/check
  ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR} ${CMAKE_CXX_COMPILER})
