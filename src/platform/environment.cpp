#include "platform/environment.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <sstream>

#include "platform/forks.hpp"

namespace ferry::core {
namespace {

struct Warnings {
  /// Held while the handler runs, so that what a replaced one refers to can be freed at once.
  std::mutex mutex;
  std::set<std::string> given;
  std::function<void(const std::string&)> handler;
};

Warnings& warnings() {
  static auto& all = *new Warnings;
  return all;
}

}  // namespace

std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

void set_environment(const char* variable, const char* value) {
  if (value == nullptr) {
    ::unsetenv(variable);
  } else {
    ::setenv(variable, value, 1);
  }
}

std::vector<std::string> environment_paths(const char* variable) {
  std::vector<std::string> paths;
  std::istringstream list(environment(variable));
  for (std::string path; std::getline(list, path, ':');) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

bool environment_lists(const char* variable, std::string_view word) {
  std::string list = fmt::format(",{},", environment(variable));
  std::erase(list, ' ');
  return list.find(fmt::format(",{},", word)) != std::string::npos;
}

void warn_once(const std::string& message) {
  const std::string quiet = environment("FERRY_QUIET");
  if (!quiet.empty() && quiet != "0") return;
  const ForkGuard guard;
  auto& [mutex, given, handler] = warnings();
  const Lock lock(mutex);
  if (!given.insert(message).second) return;
  if (handler) return handler(message);
  std::fprintf(stderr, "ferry: %s\n", message.c_str());
}

void set_warning_handler(std::function<void(const std::string&)> handler) {
  const Lock lock(warnings().mutex);
  warnings().handler = std::move(handler);
}

bool logs(std::string_view topic) { return environment_lists("FERRY_LOG", topic); }

void log_line(std::string_view topic, std::string_view message) {
  if (logs(topic)) std::fputs(fmt::format("ferry {}: {}\n", topic, message).c_str(), stderr);
}

}  // namespace ferry::core
