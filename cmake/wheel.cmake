# What goes into Python's wheel, beside the package's own files: the runtime with oneDNN and libtiff,
# the command and the native module. scikit-build-core sets SKBUILD.

# Unlike a program's tree it carries the C++ runtime wherever it is built, as a private copy.
install(CODE "set(ferry_system_runtimes gcc_s)")
ferry_install_runtime()
install(TARGETS ferry_cli RUNTIME DESTINATION bin)
install(TARGETS ferry_python LIBRARY DESTINATION .)
if(TARGET ferry_onednn)
  ferry_carry_libraries(ferry_onednn "")
endif()
if(TARGET ferry_tiff)
  set_target_properties(ferry_tiff PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  ferry_carry_libraries(ferry_tiff "")
endif()

install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
  [[${CMAKE_CURRENT_LIST_DIR}/isolate_libraries.py]] \${CMAKE_INSTALL_PREFIX} [[${CMAKE_STRIP}]])")
