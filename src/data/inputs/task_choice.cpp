#include <algorithm>
#include <cmath>
#include <map>

#include "base/format.hpp"
#include "data/inputs/targets.hpp"
#include "data/tables/column_choice.hpp"
#include "data/tables/column_names.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

template <class Label>
std::map<Label, int64_t> counts_of(const std::vector<Label>& labels) {
  std::map<Label, int64_t> counts;
  for (const Label& label : labels) ++counts[label];
  return counts;
}

template <class Label>
bool are_mostly_unique(const std::map<Label, int64_t>& counts, int64_t samples) {
  const auto is_unique = [](const auto& entry) { return entry.second == 1; };
  return counts.size() > surely_classes && 2 * std::ranges::count_if(counts, is_unique) > samples;
}

/// As if each sample's were drawn with the same chance, or to within a factor of two.
bool are_evenly_used(const std::map<double, int64_t>& counts, int64_t samples) {
  const auto values = static_cast<double>(counts.size());
  const double expected = samples / values;
  double chi_squared = 0;
  int64_t fewest = samples, most = 0;
  for (const auto& [value, count] : counts) {
    chi_squared += (count - expected) * (count - expected) / expected;
    fewest = std::min(fewest, count);
    most = std::max(most, count);
  }
  return most <= 2 * fewest || chi_squared < values + 6 * std::sqrt(2 * values);
}

FileError ids_as_labels(const Labels& labels, size_t values, const char* task) {
  return FileError(fmt::format(
      "{} looks like ids, with {} different values in {} rows, so there is nothing to learn. Name "
      "another column with --label, or use --task {} if this one is meant.",
      labels.source, values, labels.count(), task));
}

TaskKind regression_because(const Labels& labels, const char* reason) {
  core::warn_once(
      fmt::format("{} {}, so this is a regression. If they are classes, use --task classification.",
                  labels.source, reason));
  return TaskKind::regression;
}

TaskKind task_of_whole_numbers(const Labels& labels) {
  const std::map<double, int64_t> counts = counts_of(labels.numbers);
  if (counts.size() <= surely_classes) return TaskKind::classification;
  const double least = counts.begin()->first, most = counts.rbegin()->first;
  const bool are_indices = least >= -1 && least <= 1 && most < 2.0 * std::ssize(counts);
  const bool are_unique = are_mostly_unique(counts, labels.count());
  const std::string& name = labels.column;

  if (labels.are_integers) {
    if (are_indices && !are_unique) return TaskKind::classification;
  } else {
    const bool counts_rows = !name.empty() && number_the_rows(labels.numbers, labels.count());
    if (are_unique && (names_an_id(name) || (counts_rows && !names_a_quantity(name))))
      throw ids_as_labels(labels, counts.size(), "regression");
    if (are_scattered(labels.numbers))
      return regression_because(labels, "has few samples for each of its values");
    if (names_classes(name)) return TaskKind::classification;
    if (names_a_quantity(name)) return regression_because(labels, "has many values of a quantity");
    if (are_indices && are_evenly_used(counts, labels.count())) return TaskKind::classification;
  }
  throw FileError(
      fmt::format("{} holds {} different whole numbers, from {} to {}. Are they amounts or "
                  "classes? Say so with "
                  "--task regression or --task classification.",
                  labels.source, counts.size(), least, most));
}

}  // namespace

TaskKind task_of(const Labels& labels) {
  if (labels.names.empty()) {
    const bool may_be_classes =
        labels.width == 1 && !labels.has_unit && std::ranges::all_of(labels.numbers, is_whole);
    return may_be_classes ? task_of_whole_numbers(labels) : TaskKind::regression;
  }
  if (labels.column.empty()) return TaskKind::classification;
  const std::map<std::string, int64_t> counts = counts_of(labels.names);
  if (are_mostly_unique(counts, labels.count()))
    throw ids_as_labels(labels, counts.size(), "classification");
  return TaskKind::classification;
}

}  // namespace ferry
