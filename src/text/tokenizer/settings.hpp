#pragma once

// The tokenizer's JSON files, read so that every fault names its file and its place.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/error.hpp"

namespace ferry::text {

/// A value in a JSON file. A member that is absent reads as null.
class Settings {
 public:
  /// Null.
  Settings() = default;
  Settings(std::shared_ptr<const nlohmann::json> value, std::string source, std::string place = "")
      : value_(std::move(value)), source_(std::move(source)), place_(std::move(place)) {}

  const std::string& source() const { return source_; }
  bool is_null() const;
  bool is_string() const;
  bool is_list() const;
  bool is_object() const;

  Settings operator[](const std::string& key) const;
  /// Null has no keys and no elements.
  std::vector<std::string> keys() const;
  std::vector<Settings> elements() const;

  // Each throws if the value is of another type, or if it is null and there is no `otherwise`.
  std::string string(std::optional<std::string> otherwise = {}) const;
  /// A string of one character.
  std::string character() const;
  bool flag(std::optional<bool> otherwise = {}) const;
  /// A whole number from 0 to 2^31 - 1.
  int32_t count(std::optional<int32_t> otherwise = {}) const;
  double number(double otherwise) const;

  /// "FILE: PLACE `fault`."
  FileError error(std::string_view fault) const;
  /// For a value that is valid, but that ferry does not implement.
  FileError unsupported(std::string_view supported = "") const;

 private:
  Settings child(const nlohmann::json* value, std::string place) const;
  FileError expected(std::string_view what) const;
  std::string shown() const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string source_, place_;
};

/// The steps of a stage, with those of a "Sequence" taken from its member `key`, at any depth.
std::vector<Settings> steps_of(const Settings& stage, const std::string& key);

/// Many short strings in one allocation.
class StringList {
 public:
  size_t size() const { return ends_.size(); }
  std::string_view operator[](size_t index) const {
    const size_t begin = index == 0 ? 0 : ends_[index - 1];
    return std::string_view(bytes_).substr(begin, ends_[index] - begin);
  }
  void push_back(std::string_view text) {
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }

 private:
  std::string bytes_;
  std::vector<size_t> ends_;
};

/// The two large members of tokenizer.json's "model".
struct ModelTables {
  StringList tokens;
  std::vector<int32_t> ids;  ///< One for each token.
  StringList merges;         ///< The left and the right token of each merge, in turn.
};

/// Reads a JSON object. If `tables` is given, the model's "vocab" and "merges" go there and are
/// left empty, which is several times faster than making a JSON value of each entry.
Settings parse_settings(const std::string& source, std::string_view text,
                        ModelTables* tables = nullptr);

}  // namespace ferry::text
