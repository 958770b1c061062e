cmake_minimum_required(VERSION 3.25)
project(ferry VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Neural networks on whatever the machine has")

option(FERRY_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(FERRY_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(src)
file(GLOB parts CONFIGURE_DEPENDS ext/*/CMakeLists.txt cli/CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

if(FERRY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
