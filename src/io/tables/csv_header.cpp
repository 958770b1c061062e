#include "io/tables/csv_header.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/text.hpp"

namespace ferry {
namespace {

constexpr int most_title_lines = 50;

/// Has it the name, and how many fields? Titles have fewer, and other delimiters find fewer.
std::pair<bool, size_t> merit(const std::vector<std::string>& names, const std::string& wanted) {
  const auto is_wanted = [&](const std::string& name) { return plain_name(name) == wanted; };
  return {!wanted.empty() && std::ranges::any_of(names, is_wanted), names.size()};
}

/// NumPy writes its header as a comment.
std::string_view uncommented(std::string_view text) {
  return text.starts_with("# ") && !text.starts_with("# of ") ? text.substr(2) : text;
}

/// R's write.table starts each row with its name, in quotes or as its number, and gives that column
/// no field in the header.
bool has_row_names(const CsvHeader& header) {
  const bool are_quoted = header.body.text.starts_with('"');
  std::set<std::string> seen;
  bool fills_last = false;
  for (CsvRows rows(header.body); rows.next() && std::ssize(seen) < most_title_lines;) {
    const std::vector<std::string>& fields = rows.fields();
    if (fields.size() != header.names.size() + 1 || !seen.insert(fields[0]).second) return false;
    if (!are_quoted && fields[0] != std::to_string(seen.size())) return false;
    fills_last = fills_last || !fields.back().empty();
  }
  return fills_last && seen.size() > 1;
}

/// The header has no names if no row is well formed.
CsvHeader best_row(std::string_view text, const std::string& wanted, std::string_view delimiters) {
  CsvHeader best;
  std::pair<bool, size_t> best_merit = {};
  int64_t line = 1;
  for (int tried = 0; tried <= most_title_lines && !text.empty(); ++line) {
    const std::string_view from = text;
    const size_t first = take_line(text).find_first_not_of(" \t\r\n,;|\"");
    if (first == std::string_view::npos) continue;
    ++tried;
    // With no name to go by, a row of numbers must not be passed over as a title.
    if (wanted.empty() && from.substr(first, 1).find_first_of("0123456789+-.") == 0) text = {};
    for (const char delimiter : delimiters) {
      CsvRows rows({uncommented(from), line, delimiter});
      // A title need not be well formed, and no row is under another's delimiter.
      if (!rows.next() || !rows.fault().empty()) continue;
      std::vector<std::string> names = rows.fields();
      while (names.back().empty()) names.pop_back();
      if (best_merit.first && names.size() < best_merit.second) continue;
      const auto found = merit(names, wanted);
      // Of rows with one field, any delimiter would do, and the usual one is kept.
      const bool is_usual = found == best_merit && found.second == 1 && rows.line() == best.line;
      if (found <= best_merit && !is_usual) continue;
      best_merit = found;
      best = {std::move(names), rows.line(), rows.rest()};
    }
    // The rows below it are fuller, and one of them may happen to hold the name.
    if (best_merit.first && best.line == line && has_row_names(best)) break;
  }
  return best;
}

CsvHeader best_row(std::string_view text, const std::string& wanted) {
  // Commas come last, because they also occur within the numbers and names of the others' files.
  CsvHeader best = best_row(text, wanted, "\t;|,");
  if (best.names.size() > 1 || merit(best.names, wanted).first) return best;
  if (!best.names.empty() && is_number(best.names[0])) return best;
  // Spaces occur within any file's names and titles, so they part fields only if nothing else does.
  CsvHeader spaced = best_row(text, wanted, " ");
  const bool is_better =
      wanted.empty() ? std::ranges::all_of(spaced.names, is_number) : spaced.names.size() > 1;
  return is_better && !spaced.names.empty() ? spaced : best;
}

bool counts_from(size_t first, const std::vector<std::string>& row) {
  return std::ranges::all_of(row,
                             [&](const auto& cell) { return cell == std::to_string(first++); });
}

/// Is the row data, and not names? Those may be 0, 1, 2 and so on, as pandas gives them.
bool holds_numbers(const std::vector<std::string>& row) {
  const auto is_value = [](const std::string& cell) {
    return is_number(cell) || (!cell.empty() && marks_a_gap(cell));
  };
  return !counts_from(0, row) && std::ranges::all_of(row, is_value);
}

bool has_spaced_numbers(CsvHeader header) {
  if (CsvRows rows(header.body); !rows.next() || rows.fields().size() > 1) return false;
  header.body.delimiter = ' ';
  CsvRows rows(header.body);
  return rows.next() && rows.fields().size() == header.names.size() && header.names.size() > 1 &&
         std::ranges::all_of(rows.fields(), is_number);
}

CsvHeader by_position(CsvHeader first_row, std::string_view text) {
  for (int64_t line = 1; line < first_row.line; ++line) take_line(text);
  first_row.body = {text, first_row.line, first_row.body.delimiter};
  first_row.is_in_file = false;
  for (size_t i = 0; i < first_row.names.size(); ++i) first_row.names[i] = std::to_string(i + 1);
  return first_row;
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain = folded(uncommented(name));
  std::erase_if(plain,
                [](char c) { return c == ' ' || c == '_' || c == '-' || c == '\r' || c == '\n'; });
  return plain;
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
  if (name.find_first_not_of("0123456789") == std::string::npos) {
    const CsvHeader first = best_row(text, "");
    // A number beyond the last column, such as a year, can only be a name.
    const bool is_name = parse_number(name, '.') > static_cast<double>(first.names.size() + 1) ||
                         (!name.empty() && counts_from(1, first.names));
    if (!first.names.empty() && holds_numbers(first.names) && !is_name)
      return by_position(first, text);
  }
  CsvHeader header = best_row(text, plain_name(name));
  if (header.names.empty()) {
    CsvRows rows({text});
    throw rows.next() && !rows.fault().empty() ? error_at(path, rows.line(), rows.fault())
                                               : FileError(path + " has no rows.");
  }
  if (!name.empty() && !merit(header.names, plain_name(name)).first && is_number(header.names[0]) &&
      holds_numbers(header.names)) {
    throw error_at(path, header.line,
                   fmt::format("expected a header with a column named {}, found numbers. Without a "
                               "header, columns are named by their positions, from 1.",
                               excerpt(name)));
  }
  // NumPy puts spaces between the numbers, whatever its caller put between the names.
  if (has_spaced_numbers(header)) header.body.delimiter = ' ';
  if (has_row_names(header)) header.names.emplace(header.names.begin());
  return header;
}

ColumnIndex::ColumnIndex(const std::vector<std::string>& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    exact_[names[i]].push_back(i);
    plain_[plain_name(names[i])].push_back(i);
  }
}

std::vector<size_t> ColumnIndex::find(const std::string& name) const {
  if (name.empty()) return {};
  if (const auto exact = exact_.find(name); exact != exact_.end()) return exact->second;
  const auto plain = plain_.find(plain_name(name));
  return plain == plain_.end() ? std::vector<size_t>() : plain->second;
}

}  // namespace ferry
