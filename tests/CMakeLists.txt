find_package(GTest REQUIRED)


# Tests spend their time inside the library, so optimising them would only slow the build.
add_compile_options(-O0)

# Builds the folder NAME as one test program, linked with the libraries that follow: ferry_parts if it
# looks inside the library, and else ferry.
function(ferry_add_tests name)
  ferry_sources(sources ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name})
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${name}_tests PRIVATE ferry_core GTest::gmock GTest::gtest_main ${ARGN})
  list(LENGTH sources count)
  if(count GREATER 2)
    ferry_precompile(${name}_tests <gmock/gmock.h> <filesystem> <random>)
  endif()
  # Printing a model looks its functions' names up among the exports.
  set_target_properties(${name}_tests PROPERTIES
    ENABLE_EXPORTS ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  get_property(modules GLOBAL PROPERTY ferry_private_targets)
  add_dependencies(${name}_tests ${modules})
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
ferry_add_tests(library ferry_parts)
ferry_add_tests(attention ferry_parts)
ferry_add_tests(nn ferry_parts)
ferry_add_tests(training ferry_parts)
ferry_add_tests(layers ferry_parts ZLIB::ZLIB)
ferry_add_tests(files ferry_parts ZLIB::ZLIB)
if(TARGET ferry_curl)
  ferry_add_tests(hub ferry ZLIB::ZLIB)
  add_dependencies(hub_tests ferry_cli)
endif()
ferry_add_tests(text ferry ZLIB::ZLIB nlohmann_json::nlohmann_json)
ferry_add_tests(language ferry_parts ZLIB::ZLIB)
ferry_add_tests(cli ferry ZLIB::ZLIB nlohmann_json::nlohmann_json dlpack::dlpack)
add_dependencies(cli_tests ferry_cli)
ferry_add_tests(application ferry ZLIB::ZLIB nlohmann_json::nlohmann_json dlpack::dlpack
  OpenMP::OpenMP_CXX)
add_dependencies(application_tests ferry_cli)
ferry_add_tests(onnx ferry_parts hwy::hwy ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_dependencies(onnx_tests ferry_cli)

# The manual's pages are the only copy of their code. All else in them is blanked, line for line.
ferry_add_tests(manual ferry)
target_include_directories(manual_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
foreach(page guide language compiling precision data distributed onnx reference from-flux-and-pytorch)
  set(text ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  add_custom_command(OUTPUT ${page}.inc DEPENDS ${text} VERBATIM
    COMMAND sed -e "/^```cpp$/,/^```$/!s/.*//" -e "s/^```.*//" ${text} > ${page}.inc)
  list(APPEND manual_code ${page}.inc)
endforeach()
add_custom_target(manual_code DEPENDS ${manual_code})
add_dependencies(manual_tests manual_code)
configure_file(${PROJECT_SOURCE_DIR}/examples/five_garments.onnx fixtures/five_garments.onnx COPYONLY)

# Programs that scripts build. scripts/fuzz compiles its own copy of the parsers, with Clang.
add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
target_link_libraries(fuzz_parsers PRIVATE ferry_core nlohmann_json::nlohmann_json)
foreach(program run_precisions run_tokenizer time_c_call time_changes time_loader time_network)
  add_executable(${program} benchmarks/${program}.cpp)
  target_link_libraries(${program} PRIVATE ferry)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
target_sources(time_network PRIVATE ${PROJECT_SOURCE_DIR}/cli/timing.cpp)
target_include_directories(time_network PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(time_network PRIVATE ferry_core)
target_link_libraries(run_tokenizer PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(time_c_call PRIVATE dlpack::dlpack)
if(TARGET ferry_vulkan)
  set(vulkan_parts api context drivers hardware heap pipeline)
  list(TRANSFORM vulkan_parts REPLACE .+ ../ext/vulkan/\\0.cpp)
  add_executable(compile_workloads EXCLUDE_FROM_ALL benchmarks/compile_workloads.cpp ${vulkan_parts}
    ../cli/time/gpt2.cpp ../cli/time/llama.cpp ../cli/time/workloads.cpp)
  target_include_directories(compile_workloads SYSTEM PRIVATE ${FERRY_VULKAN_HEADERS})
  target_link_libraries(compile_workloads PRIVATE ferry_parts)
  set_target_properties(compile_workloads PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

add_subdirectory(fakes)
ferry_add_tests(extensions ferry nlohmann_json::nlohmann_json dlpack::dlpack)
target_compile_definitions(extensions_tests PRIVATE FERRY_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(extensions_tests fakes ferry_cli)

# `ranks` runs alone here, and as each rank of the jobs that `distributed` starts.
ferry_add_tests(ranks ferry_parts)
ferry_add_tests(distributed ferry ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_sources(distributed_tests PRIVATE extensions/machine.cpp)
target_compile_definitions(distributed_tests PRIVATE
  FERRY_BUILD_DIR="${PROJECT_BINARY_DIR}" FERRY_MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(distributed_tests fakes ferry_cli ranks_tests)

# Test programs find these beside themselves.
file(GLOB_RECURSE fixtures RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
  fixtures/*.safetensors fixtures/*.npz fixtures/*.onnx fixtures/*.pb fixtures/*.json
  fixtures/*.jinja)
foreach(fixture IN LISTS fixtures)
  configure_file(${fixture} ${fixture} COPYONLY)
endforeach()
configure_file(${PROJECT_SOURCE_DIR}/docs/onnx.md fixtures/onnx.md COPYONLY)

# The module was built for the stable ABI, so any Python that has NumPy can test it.
function(ferry_has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy" RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(FERRY_PYTHON python3 VALIDATOR ferry_has_numpy)
add_test(NAME python COMMAND ${FERRY_PYTHON} -B -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR}/python)
set_tests_properties(python PROPERTIES ENVIRONMENT
  "FERRY_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache;PYTHONPATH=${PROJECT_BINARY_DIR}/lib/python")
if(NOT FERRY_PYTHON OR NOT TARGET ferry_python)
  set_tests_properties(python PROPERTIES DISABLED ON)
endif()

foreach(check exports tree subproject packages)
  add_test(NAME install_${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/${check}
    ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
  set_tests_properties(install_${check} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# These watch the clock or the cores, so they run alone. The longest of the others start first.
set_tests_properties(application selection extensions distributed PROPERTIES RUN_SERIAL ON)
set_tests_properties(core library onnx PROPERTIES COST 1000)
