#include "io/tables/csv_faults.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/printable.hpp"
#include "io/tables/csv_rows.hpp"

namespace ferry {

void Faults::add(int64_t line, const std::string& kind, const std::string& reason,
                 const std::string& advice) {
  constexpr size_t most_told = 20;
  auto& [told, other_lines] = kinds_[kind];
  if (told.size() == most_told) return other_lines.push_back(line);
  told.emplace_back(line, told.empty() && !advice.empty() ? reason + " " + advice : reason);
}

void Faults::raise() const {
  if (empty()) return;
  constexpr size_t most_runs = 1000;
  std::multimap<int64_t, std::string> by_line;
  size_t count = 0;
  for (const auto& [name, kind] : kinds_) {
    count += kind.told.size() + kind.other_lines.size();
    for (const auto& [line, reason] : kind.told)
      by_line.emplace(line, error_at(path_, line, reason).what());
    if (kind.other_lines.empty()) continue;
    by_line.emplace(kind.other_lines[0], fmt::format("{}, {}: {} more in {}.", path_,
                                                     line_list(kind.other_lines, most_runs),
                                                     kind.other_lines.size(), name));
  }
  std::vector<std::string> faults;
  faults.reserve(by_line.size());
  for (const auto& [line, text] : by_line) faults.push_back(core::printable(text));
  if (count == 1) throw TableError(FileError(faults[0]), faults);
  throw TableError(FileError(fmt::format("{} has {} faults:\n  {}", core::printable(path_), count,
                                         fmt::join(faults, "\n  "))),
                   faults);
}

std::string line_list(const std::vector<int64_t>& lines, size_t most) {
  std::vector<std::string> runs;
  size_t first = 0;
  while (first < lines.size() && runs.size() < most) {
    size_t last = first;
    while (last + 1 < lines.size() && lines[last + 1] == lines[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(lines[first])
                                 : fmt::format("{}-{}", lines[first], lines[last]));
    first = last + 1;
  }
  if (first < lines.size()) runs.emplace_back("...");
  return fmt::format("line{} {}", lines.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

}  // namespace ferry
