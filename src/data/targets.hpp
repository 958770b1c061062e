#pragma once

#include <optional>

#include "data/inputs.hpp"

namespace ferry {

/// Each sample's target as its file has it: a name, or `width` numbers.
struct Labels {
  std::string source;
  std::vector<std::string> names = {};
  std::vector<double> numbers = {};
  int64_t width = 1;
  bool are_integers = false;  ///< By their type, and not only by their values.
  /// Each number's class, if the numbers alone would lose some of their text, as of 007.
  std::vector<std::string> spellings = {};

  int64_t count() const { return names.empty() ? std::ssize(numbers) / width : std::ssize(names); }
};

/// From [n], [n, 1], one-hot [n, classes], or [n, outputs].
Labels array_labels(const StoredArray& array, std::optional<TaskKind> task);
/// Takes them out of the table.
Labels table_labels(const std::string& path, Table& table, std::optional<TaskKind> task);

/// What the labels suggest.
TaskKind task_of(const Labels& labels);
/// Numbers are in ascending order, and names in that of their bytes. `test` may be null.
std::vector<std::string> classes_of(const Labels& train, const Labels* test);
Indices class_indices(const Labels& labels, const std::vector<std::string>& classes);
/// f32 [n, outputs]
Tensor standardised_targets(const Labels& labels, const Preprocessing& preprocessing);
/// Throws unless a regression can have them as targets.
void require_numbers(const Labels& labels);

}  // namespace ferry
