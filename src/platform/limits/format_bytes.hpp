#pragma once

#include <cstdint>
#include <string>

namespace ferry::core {

/// "512 B", "3.2 MB"
std::string format_bytes(int64_t bytes);

}  // namespace ferry::core
