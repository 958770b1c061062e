#pragma once

// An HTTP server on 127.0.0.1, which answers one request on each connection.

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace ferry::testing {

struct Request {
  std::string method, path;
  std::map<std::string, std::string> headers;  ///< Absent ones read as empty.
};

struct Reply {
  int status = 200;
  std::map<std::string, std::string> headers = {};
  std::string body = {};
  size_t bytes_sent = std::string::npos;  ///< Of the body, before it hangs up or stalls.
  bool stalls = false;                    ///< Until the client hangs up.
  bool has_length = true;
};

class MockServer {
 public:
  using Handler = std::function<Reply(Request&)>;

  explicit MockServer(Handler handler);
  ~MockServer();

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  /// Those since the last call.
  std::vector<Request> take_requests();
  /// From now on it hangs up on everyone.
  void go_down() { is_down_ = true; }

 private:
  void serve(int connection);

  Handler handler_;
  int listener_, port_ = 0;
  std::atomic<bool> is_down_ = false;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread acceptor_;
};

}  // namespace ferry::testing
