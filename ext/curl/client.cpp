#include "client.hpp"

#include <fmt/format.h>

#include <exception>

#include "api.hpp"
#include "ferry/error.hpp"
#include "platform/environment.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core::curl {
namespace {

std::string trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const size_t first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(blank) + 1 - first));
}

/// One request, as libcurl's callbacks see it. No exception may pass through libcurl.
struct Transfer {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response = {};
  std::exception_ptr thrown = {};
  Stopwatch silence = {};
  int64_t ignored_bytes = 0;
  bool has_stalled = false, was_abandoned = false;

  /// Each step says whether to go on.
  template <class Step>
  bool guarded(const Step& step) noexcept {
    try {
      return !thrown && step();
    } catch (...) {
      thrown = std::current_exception();
      return false;
    }
  }

  bool take_header(std::string_view line) {
    long status = 0;
    libcurl().easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
    // An interim response may have come first.
    if (line.starts_with("HTTP/")) response.headers.clear();
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string name(line.substr(0, colon));
      for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
      response.headers[name] = trimmed(line.substr(colon + 1));
    }
    constexpr size_t most_headers = 500;
    return response.headers.size() <= most_headers;
  }

  bool take_body(std::string_view bytes) {
    if (response.status / 100 == 2) {
      request.on_body(response, bytes);
    } else {
      // Reading a short page of excuses to its end keeps the connection usable.
      constexpr int64_t longest_page = 1 << 20;
      was_abandoned = (ignored_bytes += std::ssize(bytes)) > longest_page;
    }
    silence = {};
    return !was_abandoned;
  }

  bool wait() {
    has_stalled = silence.seconds() > request.timeout_seconds;
    if (request.on_wait) request.on_wait();
    return !has_stalled;
  }
};

template <bool (Transfer::*take)(std::string_view)>
size_t on_bytes(char* bytes, size_t /*one*/, size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  return transfer.guarded([&] { return (transfer.*take)({bytes, count}); }) ? count : count + 1;
}

int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  return transfer.guarded([&] { return transfer.wait(); }) ? 0 : 1;
}

class Client final : public HttpClient {
 public:
  Client() {
    if (handle_ == nullptr) throw FileError("libcurl cannot start a transfer.");
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "ferry/" FERRY_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_ERRORBUFFER, message_);
    set(CURLOPT_HEADERFUNCTION, &on_bytes<&Transfer::take_header>);
    set(CURLOPT_WRITEFUNCTION, &on_bytes<&Transfer::take_body>);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    // Otherwise a request that has timed out still waits for a silent name server.
    libcurl().easy_setopt(handle_.get(), CURLOPT_QUICK_EXIT, 1L);
#endif
    // libcurl reads the proxy's variables by itself, but not these. The last that is set wins.
    for (const char* variable : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
      if (const std::string file = environment(variable); !file.empty())
        set(CURLOPT_CAINFO, file.c_str());
    }
    if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty())
      set(CURLOPT_CAPATH, folder.c_str());
  }

  HttpResponse send(const HttpRequest& request) override {
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, libcurl().slist_free_all);
    for (const std::string& line : request.headers) {
      curl_slist* longer = libcurl().slist_append(headers.get(), line.c_str());
      if (longer == nullptr) throw std::bad_alloc();
      if (headers == nullptr) headers.reset(longer);
    }
    Transfer transfer{handle_.get(), request};
    const long timeout = request.timeout_seconds;
    set(CURLOPT_URL, request.url.c_str());
    set(request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_CONNECTTIMEOUT, timeout);
    set(CURLOPT_TIMEOUT, request.on_body ? 0L : timeout);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      set(option, &transfer);
    message_[0] = '\0';

    const CURLcode code = libcurl().easy_perform(handle_.get());
    if (transfer.thrown) std::rethrow_exception(transfer.thrown);
    HttpResponse& response = transfer.response;
    if (transfer.has_stalled || code == CURLE_OPERATION_TIMEDOUT) {
      response.failure = fmt::format("it timed out after {} s", timeout);
    } else if (code != CURLE_OK && !transfer.was_abandoned) {
      response.failure = message_[0] != '\0' ? trimmed(message_) : libcurl().easy_strerror(code);
      if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        response.failure += " (SSL_CERT_FILE names the certificates to trust)";
    }
    const char* redirect = nullptr;
    libcurl().easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) response.redirect = redirect;
    return std::move(response);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = libcurl().easy_setopt(handle_.get(), option, value);
    if (code == CURLE_OK) return;
    throw FileError(fmt::format("libcurl refuses its option {}: {}.", static_cast<int>(option),
                                libcurl().easy_strerror(code)));
  }

  char message_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{libcurl().easy_init(), libcurl().easy_cleanup};
};

}  // namespace

std::unique_ptr<HttpClient> new_client() { return std::make_unique<Client>(); }

}  // namespace ferry::core::curl
