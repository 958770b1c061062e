#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::core {

/// The variable's value; empty if it is not set.
std::string environment(const char* variable);
/// For this process and those that it starts; null removes it. No other thread may be reading the
/// environment.
void set_environment(const char* variable, const char* value);

/// The entries of a colon-separated list such as PATH, without the empty ones.
std::vector<std::string> environment_paths(const char* variable);

/// Is `word` in the comma-separated list that the variable holds?
bool environment_lists(const char* variable, std::string_view word);

/// Passes a message on the first time that it is given, unless FERRY_QUIET is set.
void warn_once(const std::string& message);
/// Where warnings go. Without a handler, that is stderr.
void set_warning_handler(std::function<void(const std::string&)> handler);

/// Does FERRY_LOG name this topic?
bool logs(std::string_view topic);

/// Prints a line on stderr if FERRY_LOG names the topic.
void log_line(std::string_view topic, std::string_view message);

}  // namespace ferry::core
