#pragma once

#include <string>
#include <string_view>

namespace ferry::core {

/// Text that takes one line, and that a terminal shows and does not obey. Control characters, line
/// separators, overrides of the writing direction and bytes that are not UTF-8 become \t, \n, \r or
/// \xNN. All else stays, backslashes too, so applying it again changes nothing.
std::string printable(std::string_view text);

}  // namespace ferry::core
