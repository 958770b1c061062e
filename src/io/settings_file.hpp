#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "ferry/error.hpp"

namespace ferry {

/// A JSON object of settings, as Hugging Face's libraries write them. One that is null counts as
/// absent. Every fault is a FileError that names the file and the setting.
class SettingsFile {
 public:
  /// The whole of a JSON file of a sensible size.
  static core::Json read_json(const std::string& path);
  static SettingsFile read(const std::string& path) { return {path, read_json(path)}; }
  static SettingsFile parse(const std::string& source, std::string_view text);

  SettingsFile(std::string source, core::Json json);

  const std::string& source() const { return source_; }
  const core::Json& json() const { return json_; }
  bool has(const std::string& name) const { return json_.contains(name) && !json_[name].is_null(); }

  /// From 1 up to 2^30.
  int64_t count(const std::string& name, std::optional<int64_t> otherwise = {}) const;
  /// Not negative.
  double number(const std::string& name, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& name, bool otherwise) const;
  std::string word(const std::string& name, const std::optional<std::string>& otherwise = {}) const;
  /// A list of strings, which is empty if it is absent.
  std::vector<std::string> words(const std::string& name) const;
  /// One whole number from 0, a list of them, or none.
  std::vector<int64_t> ids(const std::string& name) const;
  /// Empty if it is absent.
  SettingsFile section(const std::string& name) const;

  /// Refuses each of these that is present and has another value than the one given here.
  void require(const core::Json& usual) const;
  /// Says that ferry does not support its value.
  [[noreturn]] void refuse(const std::string& name, const std::string& remark = {}) const;

 private:
  [[noreturn]] void expect(const std::string& name, const char* expectation) const;

  std::string source_;
  core::Json json_;
};

}  // namespace ferry
