#include <fmt/ranges.h>

#include "api.hpp"
#include "client.hpp"
#include "ferry/error.hpp"

namespace ferry::core::curl {
namespace {

class EvpHasher final : public Hasher {
 public:
  explicit EvpHasher(const EVP_MD* kind) {
    check(context_ != nullptr && libcrypto().start(context_.get(), kind, nullptr) == 1);
  }

  void add(std::string_view bytes) override {
    check(libcrypto().update(context_.get(), bytes.data(), bytes.size()) == 1);
  }

  std::string finish() override {
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    check(libcrypto().finish(context_.get(), hash, &size) == 1);
    return fmt::format("{:02x}", fmt::join(hash, hash + size, ""));
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw FileError("libcrypto cannot compute the hash of a download.");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{libcrypto().new_context(),
                                                              libcrypto().free_context};
};

/// In lower case, and empty if the URL has none.
std::string part_of(CURLU* url, CURLUPart part) {
  char* found = nullptr;
  if (libcurl().url_get(url, part, &found, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return {};
  const std::unique_ptr<char, void (*)(void*)> owned(found, libcurl().free);
  std::string text = found;
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

class CurlExtension final : public CurlLibrary {
 public:
  ExtensionStatus status() override {
    try {
      libcurl();
      libcrypto();
    } catch (const DeviceError& error) {
      return {
          .reason = error.what(),
          .fix = "Install libcurl 7.85 or later and OpenSSL 3: in Debian, libcurl4 and libssl3."};
    }
    const CURLcode started = libcurl().global_init(CURL_GLOBAL_DEFAULT);
    const curl_version_info_data& info = *libcurl().version_info(CURLVERSION_NOW);
    ExtensionStatus status = {.path = libcurl().library.path(), .version = info.version};
    constexpr unsigned oldest = 0x075500;
    if (started != CURLE_OK) status.reason = libcurl().easy_strerror(started);
    if (info.version_num < oldest) status.reason = "it is older than 7.85";
    if ((info.features & CURL_VERSION_SSL) == 0) status.reason = "it was built without TLS";
    status.functional = status.reason.empty();
    if (!status.functional) status.fix = "Install libcurl 7.85 or later, with TLS.";
    return status;
  }

  std::unique_ptr<HttpClient> client() override { return new_client(); }

  std::unique_ptr<Hasher> hasher(HashKind kind) override {
    return std::make_unique<EvpHasher>(kind == HashKind::sha1 ? libcrypto().sha1()
                                                              : libcrypto().sha256());
  }

  std::string origin_of(const std::string& text) override {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> url(libcurl().url(), libcurl().url_cleanup);
    if (libcurl().url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return {};
    const std::string scheme = part_of(url.get(), CURLUPART_SCHEME);
    if (scheme != "http" && scheme != "https") return {};
    const std::string port = part_of(url.get(), CURLUPART_PORT);
    return scheme + "://" + part_of(url.get(), CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
  }
};

}  // namespace
}  // namespace ferry::core::curl

FERRY_MODULE(ferry::core::curl::CurlExtension);
