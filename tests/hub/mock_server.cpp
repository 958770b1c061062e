#include "mock_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <stdexcept>
#include <utility>

namespace ferry::testing {

MockServer::MockServer(Handler handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* any_address = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, any_address, size) != 0 || ::listen(listener_, 16) != 0 ||
      ::getsockname(listener_, any_address, &size) != 0)
    throw std::runtime_error("Cannot listen on 127.0.0.1.");
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] {
    std::vector<std::jthread> servers;
    for (int client; (client = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      servers.emplace_back([this, client] {
        if (!is_down_) serve(client);
        ::close(client);
      });
    }
  });
}

MockServer::~MockServer() {
  ::shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  ::close(listener_);
}

std::vector<Request> MockServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::serve(int connection) {
  std::string text;
  char byte = 0;
  while (!text.ends_with("\r\n\r\n")) {
    if (::read(connection, &byte, 1) != 1) return;
    text += byte;
  }
  std::istringstream lines(text);
  Request request;
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines, line);) {
    if (const size_t colon = line.find(": "); colon != std::string::npos)
      request.headers[line.substr(0, colon)] = line.substr(colon + 2, line.size() - colon - 3);
  }
  Reply reply;
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    reply = handler_(request);
  }
  if (reply.has_length) reply.headers["Content-Length"] = std::to_string(reply.body.size());
  text = "HTTP/1.1 " + std::to_string(reply.status) + " Mock\r\nConnection: close\r\n";
  for (const auto& [name, value] : reply.headers)
    text.append(name).append(": ").append(value).append("\r\n");
  const bool is_head = request.method == "HEAD";
  if (!is_head || !reply.stalls) text += "\r\n";
  if (!is_head) text += reply.body.substr(0, reply.bytes_sent);
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  while (reply.stalls && ::read(connection, &byte, 1) == 1) continue;
}

}  // namespace ferry::testing
