find_package(CURL 7.85 QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT CURL_FOUND OR NOT TARGET OpenSSL::Crypto)
  message(STATUS "libcurl 7.85 or later and libcrypto were not both found, so ferry will not fetch models")
  return()
endif()

ferry_add_extension(curl)
target_link_libraries(ferry_curl PRIVATE CURL::libcurl OpenSSL::Crypto)
# A conda environment's libcurl is outside the loader's folders.
set_target_properties(ferry_curl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
