#pragma once

// What the extension named "curl" offers: HTTP, and the hashes that check a download. libcurl
// brings some thirty libraries with it, so it is loaded only when a server has to be asked.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/extension.hpp"

namespace ferry::core {

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers = {};  ///< By their names in lower case.
  std::string redirect = {};                        ///< An absolute URL, if it is one.
  /// Why no answer came, or only a part of one: a clause.
  std::string failure = {};

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

/// What its functions throw ends the transfer, and is passed on.
struct HttpRequest {
  std::string url;
  std::vector<std::string> headers = {};  ///< Whole lines, without their ends.
  /// The longest that connecting may take, and any silence after that. For HEAD, the whole.
  int timeout_seconds = 10;
  /// Gets each piece of a successful response's body. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body = {};
  /// Called at least about once a second.
  std::function<void()> on_wait = {};
};

/// Keeps its connections open. For one thread at a time.
class HttpClient {
 public:
  virtual ~HttpClient() = default;
  /// Speaks only HTTP and HTTPS, and follows no redirect.
  virtual HttpResponse send(const HttpRequest& request) = 0;
};

enum class HashKind { sha1, sha256 };

class Hasher {
 public:
  virtual ~Hasher() = default;
  virtual void add(std::string_view bytes) = 0;
  /// In lower-case hexadecimal.
  virtual std::string finish() = 0;
};

class CurlLibrary : public Extension {
 public:
  virtual std::unique_ptr<HttpClient> client() = 0;
  virtual std::unique_ptr<Hasher> hasher(HashKind kind) = 0;
  /// "https://host", or with a port that is not the scheme's own, as a client would read the URL.
  /// Empty unless it is one of HTTP or HTTPS.
  virtual std::string origin_of(const std::string& url) = 0;
};

}  // namespace ferry::core
