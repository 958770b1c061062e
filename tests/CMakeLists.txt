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
  set_target_properties(${name}_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(modules)
    add_dependencies(${name}_tests ${modules})
  endif()
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

ferry_add_tests(core hwy::hwy OpenMP::OpenMP_CXX)
file(GLOB problem_sources CONFIGURE_DEPENDS support/problems*.cpp)
target_sources(core_tests PRIVATE ${problem_sources})
