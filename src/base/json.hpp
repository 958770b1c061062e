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

}  // namespace ferry::core
