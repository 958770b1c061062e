#pragma once

#include <string>
#include <string_view>

namespace ferry {

/// Appends `bytes`, which are in iconv's `encoding`, to `text`. False if it stopped at some that
/// are not valid.
bool to_utf8(std::string_view bytes, const char* encoding, std::string& text);

/// With ASCII's letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace ferry
