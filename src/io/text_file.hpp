#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ferry/error.hpp"

namespace ferry {

/// "data.csv, line 3: " and the reason.
FileError error_at(const std::string& path, int64_t line, std::string_view reason);

/// A mapped file as UTF-8. It is that already, or UTF-16 with a byte order mark, or else in the
/// `legacy` encoding, if that is not null. Otherwise it throws `complaint`, with the line.
std::string decoded_text(const std::string& path, std::string_view file, const char* legacy,
                         std::string_view complaint);
/// The same for a file that has no legacy encoding.
std::string read_unicode(const std::string& path);

/// By `core::replace_file`.
void write_text_file(const std::string& path, std::string_view text);
/// With its parents, unless it exists.
void make_folders(const std::string& folder);

/// Takes the first line, with its CR, LF or both, off the text.
std::string_view take_line(std::string_view& text);

}  // namespace ferry
