#include "data/targets.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "formats/csv_rows.hpp"
#include "formats/text.hpp"

namespace ferry {
namespace {

constexpr size_t most_classes = 1'000'000;
constexpr double largest_exact = 0x1p53;

bool is_whole(double number) { return number == std::floor(number); }

/// Prices and ages are whole numbers as classes are, but few samples share one.
bool are_scattered(const std::vector<double>& numbers) {
  constexpr size_t surely_classes = 20, fewest_to_a_class = 10;
  const size_t values = std::set(numbers.begin(), numbers.end()).size();
  return values > surely_classes && values * fewest_to_a_class > numbers.size();
}

/// Are most of them amounts with a unit, as "$5" and "1.5 kg" are, and "1st" and "18-25" are not?
bool are_quantities(const std::vector<std::string>& names) {
  constexpr std::string_view signs[] = {"$", "€", "£", "¥", "₹", "%"};
  std::vector<double> amounts;
  bool has_sign = false;
  for (std::string text : names) {
    const size_t length = text.size();
    for (const std::string_view sign : signs) {
      if (const size_t at = text.find(sign); at != std::string::npos) text.erase(at, sign.size());
    }
    const bool had_sign = text.size() < length;
    text.erase(text.find_last_of("0123456789") + 1);
    text.erase(0, text.find_first_not_of(' '));
    const std::optional<double> amount =
        parse_number(text, text.find('.') == std::string::npos ? ',' : '.');
    if (!amount) continue;
    amounts.push_back(*amount);
    has_sign = has_sign || had_sign;
  }
  return 2 * amounts.size() > names.size() &&
         (has_sign || !std::ranges::all_of(amounts, is_whole) || are_scattered(amounts));
}

/// Is it what a spreadsheet or a database writes where it has no value?
bool marks_a_gap(const std::string& name) {
  constexpr std::string_view marks[] = {"#n/a",   "#ref!", "#value!", "#div/0!",
                                        "#name?", "n/a",   "nan",     "null"};
  return std::ranges::find(marks, lower_case(name)) != std::end(marks);
}

/// Each row's position of its 1; nothing unless all the rest is 0.
std::vector<double> hot_positions(const Labels& labels) {
  std::vector<double> positions;
  for (auto row = labels.numbers.begin(); row != labels.numbers.end(); row += labels.width) {
    const auto end = row + labels.width, hot = std::find(row, end, 1);
    if (hot == end || std::count(row, end, 0) != labels.width - 1) return {};
    positions.push_back(static_cast<double>(hot - row));
  }
  return positions;
}

std::string number_name(double number) {
  // Adding 0 turns -0 into 0.
  return is_whole(number) ? fmt::format("{:.0f}", number + 0.0) : fmt::format("{}", number);
}

/// Does the cell say more than its number, as 007, 1.10 and a long id do, and 3.0 does not?
bool is_code(const std::string& cell, double number) {
  const bool is_padded = cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9';
  const bool has_spare_zero =
      !is_whole(number) && cell.ends_with('0') && cell.find_first_of("eE") == std::string::npos;
  return is_padded || has_spare_zero || std::abs(number) >= largest_exact;
}

/// Nothing, unless one of the cells is a code.
std::vector<std::string> spellings_of(std::vector<std::string> cells,
                                      const std::vector<double>& numbers) {
  if (std::ranges::equal(cells, numbers, std::not_fn(is_code))) return {};
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!is_code(cells[i], numbers[i])) cells[i] = number_name(numbers[i]);
  }
  return cells;
}

std::string class_name(const Labels& labels, int64_t sample) {
  if (!labels.names.empty()) return labels.names[sample];
  return labels.spellings.empty() ? number_name(labels.numbers[sample]) : labels.spellings[sample];
}

/// For each sample, the first that has the same label.
template <class Label>
Indices first_alike(const std::string& source, const std::vector<Label>& labels) {
  std::map<Label, int64_t> firsts;
  Indices result(labels.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    result[i] = firsts.try_emplace(labels[i], i).first->second;
    if (firsts.size() <= most_classes) continue;
    throw FileError(
        fmt::format("{} holds more than {} classes. Is it a regression?", source, most_classes));
  }
  return result;
}

Indices first_alike(const Labels& labels) {
  if (labels.width != 1) {
    throw FileError(fmt::format(
        "{} does not hold classes: expected one label or a one-hot row for each sample, found rows "
        "of {} numbers.",
        labels.source, labels.width));
  }
  if (!labels.spellings.empty()) return first_alike(labels.source, labels.spellings);
  return labels.names.empty() ? first_alike(labels.source, labels.numbers)
                              : first_alike(labels.source, labels.names);
}

/// The same for names that may well mean one class: Cat and cat, or 1.5 and 1.50.
std::string plainest_form(const std::string& name) {
  const std::optional<double> number =
      parse_number(name, name.find('.') == std::string::npos ? ',' : '.');
  return number && std::abs(*number) < largest_exact ? number_name(*number) : lower_case(name);
}

void warn_of_twins(const std::string& source, const std::vector<std::string>& classes) {
  std::map<std::string, const std::string*> by_form;
  for (const std::string& name : classes) {
    const auto [twin, is_new] = by_form.try_emplace(plainest_form(name), &name);
    if (is_new) continue;
    return core::warn_once(fmt::format("{}: {} and {} are taken to be different classes.", source,
                                       excerpt(*twin->second), excerpt(name)));
  }
}

}  // namespace

Labels array_labels(const StoredArray& array, std::optional<TaskKind> task) {
  const Shape& shape = array.shape;
  const int64_t width = shape.rank() == 2 ? shape[1] : 1;
  if (shape.rank() < 1 || shape.rank() > 2 || width == 0 || (array.type.is_text() && width != 1)) {
    throw FileError(fmt::format("{} does not hold labels: expected [n] or [n, outputs], found {}.",
                                array.source, shape));
  }
  if (array.type.is_text()) return {.source = array.source, .names = array.texts()};

  Labels labels = {.source = array.source,
                   .numbers = array.tensor().to_vector<double>(),
                   .width = width,
                   .are_integers = array.type.kind != 'f'};
  for (size_t i = 0; i < labels.numbers.size(); ++i) {
    const double number = labels.numbers[i];
    if (labels.are_integers ? std::abs(number) < largest_exact : std::isfinite(number)) continue;
    throw FileError(
        fmt::format("{}[{}]: expected a finite label, and an integer below 2^53, found {}.",
                    array.source, i / width, number));
  }
  if (width == 1 || task == TaskKind::regression) return labels;
  std::vector<double> positions = hot_positions(labels);
  if (positions.empty()) return labels;
  return {.source = array.source, .numbers = std::move(positions), .are_integers = true};
}

Labels table_labels(const std::string& path, Table& table, std::optional<TaskKind> task) {
  Labels labels = {.source = fmt::format("{}, column {}", path, excerpt(table.label))};
  std::vector<std::string> names = std::move(table.labels);
  std::vector<double> numbers = std::move(table.label_numbers);
  const auto is_text = [](double number) { return std::isnan(number); };
  const size_t texts = std::ranges::count_if(numbers, is_text);
  if (texts == 0) {
    if (task != TaskKind::regression) labels.spellings = spellings_of(std::move(names), numbers);
    labels.numbers = std::move(numbers);
    return labels;
  }
  const auto refuse = [&](size_t row, const char* expected) {
    return error_at(path, table.lines[row],
                    fmt::format("expected {} in column {}, found {}. Correct it, or use --task "
                                "classification if it names a class.",
                                expected, excerpt(table.label), excerpt(names[row])));
  };
  if (task != TaskKind::classification) {
    // Among numbers, a word is more likely a missing value than a class.
    if (task == TaskKind::regression || 2 * texts < numbers.size() || are_quantities(names)) {
      throw refuse(std::ranges::find_if(numbers, is_text) - numbers.begin(), "a plain number");
    }
    const auto missing = std::ranges::find_if(names, marks_a_gap);
    if (missing != names.end()) throw refuse(missing - names.begin(), "a label");
  }
  labels.names = std::move(names);
  return labels;
}

TaskKind task_of(const Labels& labels) {
  if (!labels.names.empty()) return TaskKind::classification;
  if (labels.width > 1 || !std::ranges::all_of(labels.numbers, is_whole))
    return TaskKind::regression;
  if (labels.are_integers) return TaskKind::classification;
  if (!are_scattered(labels.numbers)) return TaskKind::classification;
  core::warn_once(labels.source +
                  " has few samples for each of its values, so this is a regression. If they are "
                  "classes, use --task classification.");
  return TaskKind::regression;
}

std::vector<std::string> classes_of(const Labels& train, const Labels* test) {
  const bool are_numbers = train.names.empty() && (test == nullptr || test->names.empty());
  std::set<std::pair<double, std::string>> ordered;
  std::optional<std::string> untrained;
  for (const Labels* labels : {&train, test}) {
    if (labels == nullptr) continue;
    const Indices firsts = first_alike(*labels);
    for (int64_t sample = 0; sample < labels->count(); ++sample) {
      if (firsts[sample] != sample) continue;
      const std::string name = class_name(*labels, sample);
      const bool is_new = ordered.emplace(are_numbers ? labels->numbers[sample] : 0, name).second;
      if (is_new && labels == test && !untrained) untrained = name;
    }
  }
  if (untrained) {
    core::warn_once(fmt::format("{} holds labels, such as {}, that never occur in {}.",
                                test->source, excerpt(*untrained), train.source));
  }
  std::vector<std::string> classes;
  classes.reserve(ordered.size());
  for (const auto& [number, name] : ordered) classes.push_back(name);
  if (classes.size() == 1) {
    core::warn_once(fmt::format("{} holds only one class, {}, so there is nothing to learn.",
                                train.source, excerpt(classes[0])));
  }
  warn_of_twins(train.source, classes);
  return classes;
}

Indices class_indices(const Labels& labels, const std::vector<std::string>& classes) {
  std::map<std::string, int64_t> index_of;
  for (const std::string& name : classes) index_of.emplace(name, index_of.size());
  Indices indices = first_alike(labels);
  for (int64_t i = 0; i < labels.count(); ++i) {
    indices[i] = indices[i] == i ? index_of.at(class_name(labels, i)) : indices[indices[i]];
  }
  return indices;
}

void require_numbers(const Labels& labels) {
  if (labels.names.empty()) return;
  throw FileError(fmt::format("{}: a regression needs numbers, found names such as {}.",
                              labels.source, excerpt(labels.names[0])));
}

Tensor standardised_targets(const Labels& labels, const Preprocessing& preprocessing) {
  require_numbers(labels);
  if (labels.width != preprocessing.outputs()) {
    throw FileError(
        fmt::format("{}: expected {} targets for each sample, as in training, found {}.",
                    labels.source, preprocessing.outputs(), labels.width));
  }
  std::vector<float> targets(labels.numbers.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const size_t output = i % labels.width;
    targets[i] = (labels.numbers[i] - preprocessing.target_mean[output]) /
                 preprocessing.target_deviation[output];
  }
  return {targets, {labels.count(), labels.width}};
}

}  // namespace ferry
