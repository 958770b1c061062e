#include "io/settings_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "platform/files.hpp"

namespace ferry {
namespace {

using core::Json;

Json parsed(const std::string& source, std::string_view text) {
  // Copying and printing a value recurse.
  constexpr int deepest = 64;
  const auto check_depth = [&](int depth, nlohmann::json::parse_event_t, nlohmann::json&) {
    if (depth <= deepest) return true;
    throw FileError(fmt::format("{} is nested more than {} deep.", source, deepest));
  };
  try {
    return nlohmann::json::parse(text, check_depth);
  } catch (const Json::exception& error) {
    throw FileError(fmt::format("{} is not valid JSON: {}", source, error.what()));
  }
}

std::string shown(const Json& value) {
  constexpr size_t longest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

bool is_whole(const Json& value, int64_t least) {
  return value.is_number_integer() && value >= least && value <= 1 << 30;
}

}  // namespace

Json SettingsFile::read_json(const std::string& path) {
  constexpr int64_t most_bytes = 1 << 24;
  const core::InputFile file(path);
  if (file.size() > most_bytes) {
    throw FileError(fmt::format("{} is too large: settings have at most {} bytes, found {}.", path,
                                most_bytes, file.size()));
  }
  return parsed(path, file.start(most_bytes));
}

SettingsFile SettingsFile::parse(const std::string& source, std::string_view text) {
  return {source, parsed(source, text)};
}

SettingsFile::SettingsFile(std::string source, Json json)
    : source_(std::move(source)), json_(std::move(json)) {
  if (!json_.is_object()) throw FileError(source_ + " is not a JSON object.");
}

int64_t SettingsFile::count(const std::string& name, std::optional<int64_t> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  if (!has(name) || !is_whole(json_[name], 1)) expect(name, "a whole number from 1 to 2^30");
  return json_[name];
}

double SettingsFile::number(const std::string& name, std::optional<double> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  if (!has(name) || !json_[name].is_number() || json_[name] < 0) expect(name, "a number from 0");
  return json_[name];
}

bool SettingsFile::flag(const std::string& name, bool otherwise) const {
  if (!has(name)) return otherwise;
  if (!json_[name].is_boolean()) expect(name, "true or false");
  return json_[name];
}

std::string SettingsFile::word(const std::string& name,
                               const std::optional<std::string>& otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  if (!has(name) || !json_[name].is_string()) expect(name, "a string");
  return json_[name];
}

std::vector<std::string> SettingsFile::words(const std::string& name) const {
  if (!has(name)) return {};
  const Json& list = json_[name];
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
    expect(name, "a list of strings");
  return list;
}

std::vector<int64_t> SettingsFile::ids(const std::string& name) const {
  if (!has(name)) return {};
  const Json list = json_[name].is_array() ? json_[name] : Json::array({json_[name]});
  if (!std::all_of(list.begin(), list.end(), [](const Json& id) { return is_whole(id, 0); }))
    expect(name, "whole numbers from 0");
  return {list.begin(), list.end()};
}

SettingsFile SettingsFile::section(const std::string& name) const {
  return {fmt::format("{}, {}", source_, name), has(name) ? json_[name] : Json::object()};
}

void SettingsFile::require(const Json& usual) const {
  for (const auto& [name, value] : usual.items()) {
    if (has(name) && json_[name] != value) refuse(name);
  }
}

void SettingsFile::refuse(const std::string& name, const std::string& remark) const {
  throw FileError(fmt::format("{}: ferry does not support {} = {}.{}{}", source_, name,
                              shown(json_.value(name, Json())), remark.empty() ? "" : " ", remark));
}

void SettingsFile::expect(const std::string& name, const char* expectation) const {
  throw FileError(fmt::format("{}: expected {} for {}, found {}.", source_, expectation, name,
                              has(name) ? shown(json_[name]) : "none"));
}

}  // namespace ferry
