#include "columns.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/printable.hpp"

namespace ferry::cli {
namespace {

using Line = std::pair<std::string, std::string>;

/// A cell may hold line ends and escape codes, and be of any length.
std::string printable(const std::string& cell) {
  const std::string text = core::printable(cell);
  constexpr int widest = 28;
  const std::string start = fmt::format("{:.{}}", text, widest);
  return start.size() == text.size() ? text : start + "...";
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t most = 4;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) shown.push_back(printable(names[i]));
  if (names.size() > most) shown.emplace_back("...");
  return fmt::format("{}", fmt::join(shown, ", "));
}

std::string kind_of(const ColumnEncoding& encoding) {
  switch (encoding.kind) {
    case ColumnKind::number:
      return encoding.unit.empty() ? "number" : "number of " + printable(encoding.unit);
    case ColumnKind::boolean: return "boolean";
    case ColumnKind::category:
      return fmt::format("{} categories: {}", encoding.categories.size(),
                         some_of(encoding.categories));
    case ColumnKind::date: break;
  }
  std::string kind = encoding.has_time ? "date and time" : "date";
  if (!encoding.day_first) return kind;
  return kind + (*encoding.day_first ? ", day first" : ", month first");
}

/// Neighbours that are read alike share a line, as a picture's pixels do.
std::vector<Line> shortened(const std::vector<Line>& lines, size_t most) {
  if (lines.size() <= most) return lines;
  std::vector<Line> runs;
  auto first = lines.begin();
  while (first != lines.end() && runs.size() < most) {
    const auto end = std::find_if(first, lines.end(),
                                  [&](const Line& line) { return line.second != first->second; });
    runs.push_back(*first);
    if (end - first > 1) runs.back().first += fmt::format(" and the next {}", end - first - 1);
    first = end;
  }
  if (first != lines.end()) runs.emplace_back("...", fmt::format("{} more", lines.end() - first));
  return runs;
}

}  // namespace

std::string column_listing(const Preprocessing& preprocessing) {
  if (preprocessing.kind != InputKind::table) return "";
  std::vector<Line> inputs, left_out;
  for (size_t i = 0; i < preprocessing.columns.size(); ++i) {
    const ColumnEncoding encoding =
        preprocessing.encodings.empty() ? ColumnEncoding() : preprocessing.encodings[i];
    inputs.emplace_back(printable(preprocessing.columns[i]),
                        kind_of(encoding) + (encoding.marks_missing ? "; some are missing" : ""));
  }
  for (const auto& [name, reason] : preprocessing.left_out)
    left_out.emplace_back(printable(name), "left out: " + reason);

  std::vector<Line> lines = {{"Column", "Read as"}};
  for (const Line& line : shortened(inputs, 30)) lines.push_back(line);
  for (const Line& line : shortened(left_out, 10)) lines.push_back(line);
  const std::vector<std::string>& classes = preprocessing.classes;
  lines.emplace_back(
      printable(preprocessing.label),
      classes.empty() ? "the label: a number"
                      : fmt::format("the label, {} classes: {}", classes.size(), some_of(classes)));
  size_t width = 0;
  for (const Line& line : lines) width = std::max(width, line.first.size());
  std::string text;
  for (const auto& [name, kind] : lines) text += fmt::format("{:{}}  {}\n", name, width, kind);
  return text;
}

}  // namespace ferry::cli
