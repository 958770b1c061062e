# Runs at install time. It copies what `ferry_carrier` needs into lib/ferry, and the licences of those
# and of `ferry_headers` into share/doc/ferry/licences.

# glibc stays behind. So does the system's own C++ runtime: the GPU drivers of another system may
# need a newer one.
if(NOT DEFINED ferry_system_runtimes)
  set(ferry_system_runtimes "stdc\\+\\+|gcc_s")
endif()
file(GET_RUNTIME_DEPENDENCIES MODULES ${ferry_carrier}
  RESOLVED_DEPENDENCIES_VAR ferry_libraries
  CONFLICTING_DEPENDENCIES_PREFIX ferry_twice
  DIRECTORIES ${ferry_sysroot_folders}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread)\\.so"
  POST_EXCLUDE_REGEXES "(^(/usr)?/lib[^/]*|/[^/]*-linux-gnu)/lib(${ferry_system_runtimes})\\.so")
# One file that is reached by two paths counts as a conflict.
foreach(name IN LISTS ferry_twice_FILENAMES)
  list(GET ferry_twice_${name} 0 first)
  list(APPEND ferry_libraries ${first})
endforeach()
list(FILTER ferry_libraries EXCLUDE REGEX "/libferry[^/]*$")

foreach(library IN LISTS ferry_libraries)
  get_filename_component(soname ${library} NAME)
  get_filename_component(real ${library} REALPATH)
  file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/ferry RENAME ${soname})
endforeach()

foreach(carried IN LISTS ferry_libraries ferry_headers)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/find-licences ${carried}
    OUTPUT_VARIABLE texts OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE "\n" ";" texts "${texts}")
  list(POP_FRONT texts package)
  if(texts)
    file(INSTALL ${texts} DESTINATION ${CMAKE_INSTALL_PREFIX}/share/doc/ferry/licences/${package})
  else()
    message(WARNING "No licence was found for ${carried}. Add it before you pass this tree on.")
  endif()
endforeach()
