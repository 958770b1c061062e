#pragma once

#include <string>

#include "ferry/model.hpp"

namespace ferry {

/// A type's name without that of the function in which it is defined, if any.
inline std::string local_name(const std::type_info& type) {
  const std::string name = detail::type_name(type);
  size_t start = 0;
  int depth = 0;
  bool follows_function = false;
  for (size_t at = 0; at < name.size(); ++at) {
    if (name[at] == '<' || name[at] == '(' || name[at] == '{') ++depth;
    if (name[at] == '>' || name[at] == ')' || name[at] == '}') --depth;
    if (depth != 0) continue;
    follows_function |= name[at] == ')';
    if (follows_function && name.compare(at, 2, "::") == 0) start = at + 2;
  }
  // The name of main has no parentheses.
  return name.substr(start == 0 && name.starts_with("main::") ? 6 : start);
}

}  // namespace ferry
