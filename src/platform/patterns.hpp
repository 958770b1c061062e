#pragma once

#include <functional>
#include <string>

namespace ferry::core {

/// Does all of the name fit a shell's pattern, with its *, ? and [...]?
bool matches_wildcards(const std::string& name, const std::string& pattern);

/// Says whether any part of a text matches.
using TextMatcher = std::function<bool(const std::string&)>;

/// For a basic regular expression, as grep takes. Empty if the pattern is not one.
TextMatcher compile_basic_regex(const std::string& pattern);

}  // namespace ferry::core
