# ferry_install_runtime(), for ferry itself and for a project that adds its folder. What it installs
# can be moved: everything in it finds the rest through $ORIGIN.

# Installs the libraries that the target's file needs and another machine may lack, and their
# licences. The arguments that follow go to `install`.
function(ferry_carry_libraries target headers)
  if(CMAKE_CROSSCOMPILING)
    set(sysroot_folders ${CMAKE_SYSROOT}/lib ${CMAKE_SYSROOT}/usr/lib)
    list(TRANSFORM sysroot_folders APPEND /${CMAKE_LIBRARY_ARCHITECTURE})
  endif()
  install(CODE "
    set(ferry_carrier [[$<TARGET_FILE:${target}>]])
    set(ferry_headers [[${headers}]])
    set(ferry_sysroot_folders [[${sysroot_folders}]])
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/carry.cmake]])" ${ARGN})
endfunction()

# Installs all that a program which links ferry needs when it runs, in lib and share.
function(ferry_install_runtime)
  get_property(private GLOBAL PROPERTY ferry_private_targets)
  get_property(headers GLOBAL PROPERTY ferry_credited_headers)
  install(TARGETS ferry LIBRARY DESTINATION lib)
  install(TARGETS ${private} LIBRARY DESTINATION lib/ferry NAMELINK_SKIP RUNTIME DESTINATION lib/ferry)
  install(FILES ${ferry_SOURCE_DIR}/LICENSE DESTINATION share/doc/ferry)
  ferry_carry_libraries(ferry "${headers}")
  # It is several times the size of all the rest, so it is installed only when it is named.
  if(TARGET ferry_onednn)
    ferry_carry_libraries(ferry_onednn "" COMPONENT onednn EXCLUDE_FROM_ALL)
  endif()
endfunction()
