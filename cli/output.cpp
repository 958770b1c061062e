#include "output.hpp"

#include <fmt/core.h>

namespace ferry::cli {

std::string to_text(const Json& value) {
  // Paths need not be UTF-8, which JSON must be.
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& result) { fmt::print("{}\n", to_text(result)); }

std::string as_utf8(const std::string& text) { return Json::parse(to_text(text)); }

}  // namespace ferry::cli
