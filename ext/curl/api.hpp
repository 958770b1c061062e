#pragma once

// The functions of libcurl and libcrypto that ferry uses. They are looked up and not linked,
// because a manylinux wheel may link only the libraries that every Linux has.

#include <curl/curl.h>
#include <openssl/evp.h>

#include "platform/shared_library.hpp"

namespace ferry::core::curl {

/// From the folder in which the build found it, if it is there; else wherever the loader does.
SharedLibrary open_library(const char* built_with, const std::string& soname);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FERRY_IMPORT(member, name) \
  decltype(&::name) member = library.symbol<decltype(::name)>(#name)
// NOLINTEND(bugprone-macro-parentheses)

struct CurlApi {
  SharedLibrary library = open_library(FERRY_CURL_FOLDER, "libcurl.so.4");

  FERRY_IMPORT(global_init, curl_global_init);
  FERRY_IMPORT(version_info, curl_version_info);
  FERRY_IMPORT(free, curl_free);
  FERRY_IMPORT(easy_init, curl_easy_init);
  FERRY_IMPORT(easy_setopt, curl_easy_setopt);
  FERRY_IMPORT(easy_perform, curl_easy_perform);
  FERRY_IMPORT(easy_getinfo, curl_easy_getinfo);
  FERRY_IMPORT(easy_strerror, curl_easy_strerror);
  FERRY_IMPORT(easy_cleanup, curl_easy_cleanup);
  FERRY_IMPORT(slist_append, curl_slist_append);
  FERRY_IMPORT(slist_free_all, curl_slist_free_all);
  FERRY_IMPORT(url, curl_url);
  FERRY_IMPORT(url_set, curl_url_set);
  FERRY_IMPORT(url_get, curl_url_get);
  FERRY_IMPORT(url_cleanup, curl_url_cleanup);
};

struct CryptoApi {
  SharedLibrary library =
      open_library(FERRY_CRYPTO_FOLDER, "libcrypto.so." + std::to_string(OPENSSL_SHLIB_VERSION));

  FERRY_IMPORT(new_context, EVP_MD_CTX_new);
  FERRY_IMPORT(free_context, EVP_MD_CTX_free);
  FERRY_IMPORT(start, EVP_DigestInit_ex);
  FERRY_IMPORT(update, EVP_DigestUpdate);
  FERRY_IMPORT(finish, EVP_DigestFinal_ex);
  FERRY_IMPORT(sha1, EVP_sha1);
  FERRY_IMPORT(sha256, EVP_sha256);
};

#undef FERRY_IMPORT

/// These throw DeviceError if the library cannot be loaded.
const CurlApi& libcurl();
const CryptoApi& libcrypto();

}  // namespace ferry::core::curl
