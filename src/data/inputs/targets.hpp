#pragma once

#include <optional>

#include "data/inputs/inputs.hpp"

namespace ferry {

/// Up to here, a double holds every whole number.
constexpr double largest_exact = 0x1p53;
/// Whole numbers with no more values than this are classes.
constexpr size_t surely_classes = 20;

/// Each sample's target as its file has it: a name, or `width` numbers.
struct Labels {
  std::string source;
  std::vector<std::string> names = {};
  std::vector<double> numbers = {};
  int64_t width = 1;
  bool are_integers = false;  ///< By their type, and not only by their values.
  /// Each number's class, if the numbers alone would lose some of their text, as of 007.
  std::vector<std::string> spellings = {};
  std::string column = {};  ///< Its name, if they are from a table.
  bool has_unit = false;    ///< As prices in $ do.
  int64_t hot_width = 0;    ///< If they were one-hot rows.

  int64_t count() const { return names.empty() ? std::ssize(numbers) / width : std::ssize(names); }
};

/// From [n], [n, 1], one-hot [n, classes], or [n, outputs].
Labels array_labels(const StoredArray& array, std::optional<TaskKind> task);
/// Takes them out of the table, with the rows that have none, and adds to its faults. `classes` are
/// those that are known already, which may include NA.
Labels table_labels(Table& table, std::optional<TaskKind> task,
                    const std::vector<std::string>& classes);

/// The name of the class that a number stands for.
std::string number_name(double number);
/// Prices and ages are whole numbers as classes are, but few samples share one.
bool are_scattered(const std::vector<double>& numbers);

/// What the labels suggest. Throws if they are ids, or could well be either.
TaskKind task_of(const Labels& labels);
/// Numbers are in ascending order, and names, composed, in that of their bytes. `test` may be null.
std::vector<std::string> classes_of(const Labels& train, const Labels* test);
/// Are they the same but for their order and Unicode's ways to write a letter?
bool are_same_classes(const std::vector<std::string>& classes,
                      const std::vector<std::string>& earlier);
/// `known`, and then the labels' other classes, with a warning if there are any.
std::vector<std::string> with_other_classes(std::vector<std::string> known, const Labels& labels);
/// The same for equal targets, however they were written.
std::vector<uint64_t> label_fingerprints(const Labels& labels);
Indices class_indices(const Labels& labels, const std::vector<std::string>& classes);
/// f32 [n, outputs]
Tensor standardised_targets(const Labels& labels, const Preprocessing& preprocessing);
/// Throws unless a regression can have them as targets.
void require_numbers(const Labels& labels);

}  // namespace ferry
