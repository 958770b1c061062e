# A tarball and a .deb. Both hold the installed tree with oneDNN, and so need nothing but the C and
# C++ runtimes: the names of Debian's own packages for the rest change with each of its releases.

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -x c++ -E -dM -include features.h /dev/null
  OUTPUT_VARIABLE macros)
string(REGEX MATCH "__GLIBC_MINOR__ ([0-9]+)" found "${macros}")
set(glibc 2.${CMAKE_MATCH_1})

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME ferry-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}-glibc${glibc})
set(CPACK_PACKAGE_CONTACT "The ferry authors")
set(CPACK_PACKAGE_DESCRIPTION "A neural-network library and command for C++. The same files train on a CPU,
on an NVIDIA GPU with only its driver, or through Vulkan or OpenCL.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ferry ALL / ${PROJECT_BINARY_DIR} ferry onednn /)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${glibc}), libstdc++6")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "dataset-fashion-mnist, libtiff6, libcurl4, libssl3, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
include(CPack)
