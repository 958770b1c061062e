#pragma once

#include <string>
#include <string_view>

namespace ferry {

/// Appends `bytes`, which are in iconv's `encoding`, to `text`. False if it stopped at some that
/// are not valid.
bool to_utf8(std::string_view bytes, const char* encoding, std::string& text);

/// With ASCII's letters in lower case.
std::string lower_case(std::string_view text);

/// With all letters in lower case. Bytes that are not UTF-8 are left as they are.
std::string unicode_lower_case(std::string_view text);

/// In Unicode's composed form, NFC. Bytes that are not UTF-8 are left as they are.
std::string composed(std::string_view text);
/// For comparing: without letter case, invisible characters and variants such as full-width ones.
std::string folded(std::string_view text);

}  // namespace ferry
