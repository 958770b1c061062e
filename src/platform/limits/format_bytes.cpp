#include "platform/limits/format_bytes.hpp"

#include <fmt/format.h>

namespace ferry::core {

std::string format_bytes(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr const char* units[] = {"kB", "MB", "GB", "TB", "PB", "EB"};
  double amount = static_cast<double>(bytes) / 1000;
  int unit = 0;
  for (; amount >= 1000; amount /= 1000) ++unit;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace ferry::core
