#include "io/tables/csv_rows.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "io/text.hpp"
#include "io/wrong_format.hpp"
#include "platform/mapping.hpp"

namespace ferry {
namespace {

constexpr int64_t longest_row = 16 << 20;

std::string_view trimmed(std::string_view text) {
  // Spreadsheets also pad with the space that does not break.
  constexpr std::string_view spaces[] = {" ", "\t", "\u00a0"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace

std::string csv_text(const std::string& path, std::string_view file) {
  const bool is_utf16 = file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff");
  const std::string_view start = file.substr(0, 64);
  const std::string lower_start = lower_case(start);
  const bool is_html = lower_start.find("<html") != std::string::npos ||
                       lower_start.find("<!doctype") != std::string::npos;
  const bool is_binary = !is_utf16 && start.find('\0') != std::string_view::npos;
  if (file.empty() || is_html || is_binary || start.starts_with("version https://")) {
    core::check_mapping_at(start.data());
    throw wrong_format(path, "a CSV file", start);
  }
  return decoded_text(
      path, file, "WINDOWS-1252",
      "the text is damaged, or not UTF-8, UTF-16 or Windows-1252. Save the file as CSV UTF-8.");
}

bool CsvRows::next() {
  while (!rest_.text.empty()) {
    read_row();
    if (!fault_.empty() || !std::ranges::all_of(fields_, &std::string::empty)) return true;
  }
  return false;
}

void CsvRows::read_row() {
  fields_.assign(1, {});
  line_ = rest_.line;
  fault_.clear();
  Place place = Place::start;
  int64_t length = 0;
  do {
    if (rest_.text.empty()) {
      fault_ = "a quote is never closed.";
      return;
    }
    const std::string_view line = take_line(rest_.text);
    ++rest_.line;
    length += std::ssize(line);
    if (length > longest_row) {
      fault_ = fmt::format("a row has at most {} bytes. Is a quote not closed?", longest_row);
      // Where the next row begins cannot be known.
      rest_.text = {};
      return;
    }
    for (const char c : line) place = read_character(c, place);
  } while (place == Place::quoted);
  for (std::string& field : fields_) field = trimmed(field);
}

CsvRows::Place CsvRows::read_character(char c, Place place) {
  const auto keep = [&](Place next) {
    fields_.back() += c;
    return next;
  };
  if (place == Place::quoted) return c == '"' ? Place::after_quote : keep(place);
  if (c == rest_.delimiter) {
    // Spaces line columns up, so a run of them is one delimiter.
    if (c != ' ' || place != Place::start) fields_.emplace_back();
    return Place::start;
  }
  if (c == '\r' || c == '\n') return place;
  if (place == Place::unquoted) return keep(place);
  if (place == Place::start)
    return c == '"' ? Place::quoted : keep(c == ' ' ? place : Place::unquoted);
  if (c == '"' && place == Place::after_quote) return keep(Place::quoted);
  if (c == ' ') return Place::after_quote_and_space;
  fault_ =
      "a quote is out of place. Put the whole field in quotes, and double any that are inside it.";
  return Place::unquoted;
}

}  // namespace ferry
