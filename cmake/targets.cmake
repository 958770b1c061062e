# What ferry's targets have in common. It holds for ferry's folders alone, not for a project that
# adds them. The build tree has the installed tree's shape, so the library finds its modules in the
# same way in both.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# conda's compilers put their own folder in every run path.
set(CMAKE_INSTALL_REMOVE_ENVIRONMENT_RPATH ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

string(TOUPPER "${CMAKE_CONFIGURATION_TYPES};${CMAKE_BUILD_TYPE}" ferry_configurations)
list(FILTER ferry_configurations INCLUDE REGEX .)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  # What a parent project may have set, and ferry cannot live with.
  set(CMAKE_CXX_VISIBILITY_PRESET default)
  set(CMAKE_UNITY_BUILD OFF)
  foreach(configuration IN LISTS ferry_configurations)
    set(CMAKE_${configuration}_POSTFIX "")
  endforeach()
  add_compile_options(-fno-fast-math)
endif()

# A project that names no build type has not asked for kernels that are many times slower.
add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # The stable_sort of GCC 12's library calls a function that it has itself deprecated. And one
  # `omp simd` loop serves every operation, including a few that have no vector form.
  add_compile_options(-Wno-deprecated-declarations -Wno-pass-failed)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # So that it computes as on x86-64, where a char is signed and the baseline has no fused
  # multiply-add. GCC would also note an ABI change of its version 10 in most files.
  add_compile_options(-fsigned-char -ffp-contract=off -Wno-psabi)
endif()
if(FERRY_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

# Options grow in minor releases, so a program must be built again for each.
set(ferry_soversion ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Sets `variable` to the sources under the given folders.
function(ferry_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Reading the standard library and fmt is half of each file's compile time, so they are read once.
function(ferry_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <map> <memory>
    <mutex> <optional> <span> <string> <unordered_map> <variant> <vector> <fmt/ranges.h> ${ARGN})
endfunction()

# Puts the target in lib/ferry, with all else that only libferry uses.
function(ferry_make_private target)
  list(TRANSFORM ferry_configurations PREPEND _ OUTPUT_VARIABLE suffixes)
  foreach(suffix "" ${suffixes})
    set_target_properties(${target} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY${suffix} ${PROJECT_BINARY_DIR}/lib/ferry
      RUNTIME_OUTPUT_DIRECTORY${suffix} ${PROJECT_BINARY_DIR}/lib/ferry)
  endforeach()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
  set_property(GLOBAL APPEND PROPERTY ferry_private_targets ${target})
  add_dependencies(ferry ${target})
endfunction()

# Builds the current folder as lib/ferry/NAME.so, with the target ferry_NAME.
function(ferry_add_extension name)
  ferry_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(ferry_${name} MODULE ${sources})
  target_link_libraries(ferry_${name} PRIVATE ferry_core)
  set_target_properties(ferry_${name} PROPERTIES
    OUTPUT_NAME ${name}
    PREFIX ""
    CXX_VISIBILITY_PRESET hidden)
  ferry_make_private(ferry_${name})
  if(FERRY_COVERAGE)
    target_compile_options(ferry_${name} PRIVATE --coverage -fprofile-update=atomic)
    target_link_options(ferry_${name} PRIVATE --coverage)
  endif()
endfunction()

# Notes a library whose header is compiled in, so that its licence is installed.
function(ferry_credit_header header)
  string(MAKE_C_IDENTIFIER ${header} name)
  find_file(FERRY_${name} ${header})
  mark_as_advanced(FERRY_${name})
  set_property(GLOBAL APPEND PROPERTY ferry_credited_headers ${FERRY_${name}})
endfunction()
