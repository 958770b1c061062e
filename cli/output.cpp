#include "output.hpp"

#include <fmt/core.h>

namespace ferry::cli {

void print_json(const Json& result) {
  // Paths need not be UTF-8, which JSON must be.
  fmt::print("{}\n", result.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace ferry::cli
