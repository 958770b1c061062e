#include "io/text_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/bytes.hpp"
#include "io/text.hpp"
#include "platform/mapping.hpp"

namespace ferry {

FileError error_at(const std::string& path, int64_t line, std::string_view reason) {
  return FileError(fmt::format("{}, line {}: {}", path, line, reason));
}

std::string decoded_text(const std::string& path, std::string_view file, const char* legacy,
                         std::string_view complaint) {
  const char* start = file.data();
  const bool is_utf16 = file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff");
  const bool is_utf8 = file.starts_with("\xef\xbb\xbf");
  if (is_utf8) file.remove_prefix(3);
  std::string text;
  text.reserve(file.size());
  bool is_text = to_utf8(file, is_utf16 ? "UTF-16" : "UTF-8", text);
  if (!is_text && !is_utf16 && !is_utf8 && legacy != nullptr) {
    text.clear();
    is_text = to_utf8(file, legacy, text);
  }
  core::check_mapping_at(start);
  if (is_text) return text;
  int64_t line = 0;
  text += '?';
  for (std::string_view rest = text; !rest.empty(); take_line(rest)) ++line;
  throw error_at(path, line, complaint);
}

std::string read_unicode(const std::string& path) {
  return decoded_text(path, map_file(path).view, nullptr,
                      "the text is damaged, or not UTF-8 or UTF-16. Save the file as UTF-8.");
}

void write_text_file(const std::string& path, std::string_view text) {
  core::replace_file(path,
                     [&](const core::WriteBytes& write) { write(as_bytes(std::span(text))); });
}

void make_folders(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw FileError(fmt::format("Cannot make {}: {}.", folder, error.message()));
}

std::string_view take_line(std::string_view& text) {
  size_t end =
      std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
  end += text.substr(end).starts_with("\r\n") ? 2 : 1;
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(line.size());
  return line;
}

}  // namespace ferry
