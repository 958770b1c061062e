#include <curl/curl.h>
#include <fmt/format.h>
#include <openssl/evp.h>

#include "client.hpp"
#include "ferry/error.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core::curl {
namespace {

class EvpHasher final : public Hasher {
 public:
  explicit EvpHasher(const EVP_MD* kind) {
    check(context_ != nullptr && EVP_DigestInit_ex(context_.get(), kind, nullptr) == 1);
  }

  void add(std::string_view bytes) override {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  }

  std::string finish() override {
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    check(EVP_DigestFinal_ex(context_.get(), hash, &size) == 1);
    return fmt::format("{:02x}", fmt::join(hash, hash + size, ""));
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw FileError("libcrypto cannot compute the hash of a download.");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

/// In lower case, and empty if the URL has none.
std::string part_of(CURLU* url, CURLUPart part) {
  char* found = nullptr;
  if (curl_url_get(url, part, &found, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return {};
  const std::unique_ptr<char, void (*)(void*)> owned(found, curl_free);
  std::string text = found;
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

class CurlExtension final : public CurlLibrary {
 public:
  ExtensionStatus status() override {
    const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    const curl_version_info_data& info = *curl_version_info(CURLVERSION_NOW);
    ExtensionStatus status = {
        .path = library_holding(reinterpret_cast<void*>(&curl_version_info)).value_or(""),
        .version = info.version};
    constexpr unsigned oldest = 0x075500;
    if (started != CURLE_OK) status.reason = curl_easy_strerror(started);
    if (info.version_num < oldest) status.reason = "it is older than 7.85";
    if ((info.features & CURL_VERSION_SSL) == 0) status.reason = "it was built without TLS";
    status.functional = status.reason.empty();
    if (!status.functional) status.fix = "Install libcurl 7.85 or later, with TLS.";
    return status;
  }

  std::unique_ptr<HttpClient> client() override { return new_client(); }

  std::unique_ptr<Hasher> hasher(HashKind kind) override {
    return std::make_unique<EvpHasher>(kind == HashKind::sha1 ? EVP_sha1() : EVP_sha256());
  }

  std::string origin_of(const std::string& text) override {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
    if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return {};
    const std::string scheme = part_of(url.get(), CURLUPART_SCHEME);
    if (scheme != "http" && scheme != "https") return {};
    const std::string port = part_of(url.get(), CURLUPART_PORT);
    return scheme + "://" + part_of(url.get(), CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
  }
};

}  // namespace
}  // namespace ferry::core::curl

FERRY_MODULE(ferry::core::curl::CurlExtension);
