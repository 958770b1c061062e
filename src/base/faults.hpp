#pragma once

#include <string>
#include <vector>

#include "base/printable.hpp"
#include "ferry/error.hpp"

namespace ferry::core {

/// One error for several messages, a line each, under a heading such as "3 pictures cannot be
/// read". `summary` is what follows the number. A lone message needs no heading.
inline FileError all_faults(const std::vector<std::string>& messages, const std::string& summary) {
  if (messages.size() == 1) return FileError(printable(messages[0]));
  std::string text = std::to_string(messages.size()) + " " + summary + ":";
  for (const std::string& message : messages) text += "\n  " + printable(message);
  return FileError(text);
}

}  // namespace ferry::core
