#include "api.hpp"

namespace ferry::core::curl {

SharedLibrary open_library(const char* built_with, const std::string& soname) {
  const std::filesystem::path file = std::filesystem::path(built_with) / soname;
  std::error_code unreadable;
  const bool is_there = file.is_absolute() && std::filesystem::exists(file, unreadable);
  return SharedLibrary(is_there ? file.string() : soname);
}

const CurlApi& libcurl() {
  static const auto& api = *new CurlApi;
  return api;
}

const CryptoApi& libcrypto() {
  static const auto& api = *new CryptoApi;
  return api;
}

}  // namespace ferry::core::curl
