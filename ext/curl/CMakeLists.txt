find_package(CURL 7.85 QUIET)
find_package(OpenSSL 3 QUIET COMPONENTS Crypto)
if(NOT CURL_FOUND OR NOT TARGET OpenSSL::Crypto)
  message(STATUS "libcurl 7.85 or later and libcrypto 3 were not both found, so ferry will not fetch models")
  return()
endif()

ferry_add_extension(curl)
target_include_directories(ferry_curl SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIR})
# A conda environment's libraries are outside the loader's folders. A wheel and a cross build are for
# other machines.
if(NOT SKBUILD AND NOT CMAKE_CROSSCOMPILING)
  find_library(FERRY_CURL_LIBRARY curl)
  cmake_path(GET FERRY_CURL_LIBRARY PARENT_PATH curl_folder)
  cmake_path(GET OPENSSL_CRYPTO_LIBRARY PARENT_PATH crypto_folder)
endif()
target_compile_definitions(ferry_curl PRIVATE
  FERRY_CURL_FOLDER="${curl_folder}" FERRY_CRYPTO_FOLDER="${crypto_folder}")
