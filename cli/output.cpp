#include "output.hpp"

#include <fmt/format.h>

namespace ferry::cli {

void print_json(const Json& result) { fmt::print("{}\n", to_text(result)); }

std::string as_utf8(const std::string& text) { return Json::parse(to_text(text)); }

}  // namespace ferry::cli
