#pragma once

#include <nlohmann/json.hpp>

namespace ferry::core {

/// Keeps its keys in the order in which they were given.
using Json = nlohmann::ordered_json;

/// On one line.
inline std::string to_text(const Json& value) {
  // Paths need not be UTF-8, which JSON must be.
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// With U+FFFD for each byte that is not UTF-8, as those of a file's name need not be.
inline std::string as_utf8(const std::string& text) { return Json::parse(to_text(text)); }

}  // namespace ferry::core
