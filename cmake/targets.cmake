# What ferry's targets have in common. The build tree has the installed tree's shape, so the
# library finds its modules in the same way in both.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
if(FERRY_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

# Sets `variable` to the sources under the given folders.
function(ferry_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Reading the standard library and fmt is half of each file's compile time, so they are read once.
function(ferry_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <map> <memory>
    <mutex> <optional> <span> <string> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
endfunction()

# Builds the current folder as lib/ferry/NAME.so, with the target ferry_NAME.
function(ferry_add_extension name)
  ferry_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(ferry_${name} MODULE ${sources})
  target_link_libraries(ferry_${name} PRIVATE ferry_core)
  set_target_properties(ferry_${name} PROPERTIES
    OUTPUT_NAME ${name}
    PREFIX ""
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferry
    INSTALL_RPATH "$ORIGIN/..")
  if(FERRY_COVERAGE)
    target_compile_options(ferry_${name} PRIVATE --coverage -fprofile-update=atomic)
    target_link_options(ferry_${name} PRIVATE --coverage)
  endif()
  install(TARGETS ferry_${name} LIBRARY DESTINATION lib/ferry)
  set_property(GLOBAL APPEND PROPERTY ferry_modules ferry_${name})
endfunction()
