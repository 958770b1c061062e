#include "formats/csv_header.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "formats/bytes.hpp"
#include "formats/text.hpp"

namespace ferry {
namespace {

constexpr int most_title_lines = 50;

std::string plain_name(const std::string& name) {
  std::string plain = lower_case(name);
  std::erase_if(plain,
                [](char c) { return c == ' ' || c == '_' || c == '-' || c == '\r' || c == '\n'; });
  return plain;
}

/// Has it the name, and how many fields? Titles have fewer, and other delimiters find fewer.
std::pair<bool, size_t> merit(const std::vector<std::string>& names, const std::string& wanted) {
  const auto is_wanted = [&](const std::string& name) { return plain_name(name) == wanted; };
  return {!wanted.empty() && std::ranges::any_of(names, is_wanted), names.size()};
}

}  // namespace

std::optional<size_t> CsvHeader::find(const std::string& path, const std::string& name) const {
  if (name.empty()) return std::nullopt;
  const auto only = [&](const auto& matches) -> std::optional<size_t> {
    const auto first = std::ranges::find_if(names, matches);
    if (first == names.end()) return std::nullopt;
    if (std::none_of(first + 1, names.end(), matches)) return first - names.begin();
    throw error_at(path, line,
                   fmt::format("more than one column is named {}. Rename one.", excerpt(name)));
  };
  if (const auto exact = only([&](const std::string& other) { return other == name; }))
    return exact;
  return only([plain = plain_name(name)](const std::string& other) {
    return !other.empty() && plain_name(other) == plain;
  });
}

size_t CsvHeader::require(const std::string& path, const std::string& name) const {
  if (const std::optional<size_t> column = find(path, name)) return *column;
  throw error_at(
      path, line,
      fmt::format("expected a header with a column named {}, found {}.", excerpt(name), listing()));
}

std::string CsvHeader::listing() const {
  constexpr size_t most_listed = 20;
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(names.size(), most_listed); ++i)
    listed.push_back(excerpt(names[i]));
  if (names.size() > most_listed)
    listed.push_back(fmt::format("and {} more", names.size() - most_listed));
  return fmt::format("{}", fmt::join(listed, ", "));
}

CsvHeader find_header(const std::string& path, std::string_view text, const std::string& name) {
  const std::string wanted = plain_name(name);
  CsvHeader best;
  std::pair<bool, size_t> best_merit = {};
  std::optional<std::string> first_failure;
  int64_t line = 1;
  for (int tried = 0; tried <= most_title_lines && !text.empty(); ++line) {
    const std::string_view from = text;
    const size_t first = take_line(text).find_first_not_of(" \t\r\n,;|\"");
    if (first == std::string_view::npos) continue;
    ++tried;
    // With no name to go by, a row of numbers must not be passed over as a title.
    if (name.empty() && from.substr(first, 1).find_first_of("0123456789+-.") == 0) text = {};
    // Commas come last, because they also occur within the numbers and names of the others' files.
    for (const char delimiter : {'\t', ';', '|', ','}) {
      CsvRows rows(path, {from, line, delimiter});
      try {
        if (!rows.next()) continue;
      } catch (const FileError& error) {
        // A title need not be well formed, and no row is under another's delimiter.
        if (!first_failure) first_failure = error.what();
        continue;
      }
      std::vector<std::string> names = rows.fields();
      while (names.back().empty()) names.pop_back();
      const auto found = merit(names, wanted);
      // Of rows with one field, any delimiter would do, and the usual one is kept.
      const bool is_usual = found == best_merit && found.second == 1 && rows.line() == best.line;
      if (found <= best_merit && !is_usual) continue;
      best_merit = found;
      best = {std::move(names), rows.line(), rows.rest()};
    }
  }
  if (best.names.empty()) throw FileError(first_failure.value_or(path + " has no rows."));
  return best;
}

}  // namespace ferry
