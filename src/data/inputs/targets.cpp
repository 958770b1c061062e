#include "data/inputs/targets.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/text.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

constexpr size_t most_classes = 1'000'000;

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
  return {.source = array.source,
          .numbers = std::move(positions),
          .are_integers = true,
          .hot_width = width};
}

std::string number_name(double number) {
  // Adding 0 turns -0 into 0.
  return is_whole(number) ? fmt::format("{:.0f}", number + 0.0) : fmt::format("{}", number);
}

bool are_scattered(const std::vector<double>& numbers) {
  constexpr size_t fewest_to_a_class = 10;
  const size_t values = std::set(numbers.begin(), numbers.end()).size();
  return values > surely_classes && values * fewest_to_a_class > numbers.size();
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
      const std::string name = composed(class_name(*labels, sample));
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

bool are_same_classes(const std::vector<std::string>& classes,
                      const std::vector<std::string>& earlier) {
  std::set<std::string> names;
  for (const std::string& name : earlier) names.insert(composed(name));
  return names == std::set(classes.begin(), classes.end());
}

std::vector<std::string> with_other_classes(std::vector<std::string> known, const Labels& labels) {
  const size_t count = known.size();
  std::set<std::string> names;
  for (const std::string& name : known) names.insert(composed(name));
  const Indices firsts = first_alike(labels);
  for (int64_t sample = 0; sample < labels.count(); ++sample) {
    if (firsts[sample] != sample) continue;
    const std::string name = composed(class_name(labels, sample));
    if (names.insert(name).second) known.push_back(name);
  }
  if (known.size() > count) {
    core::warn_once(fmt::format(
        "{} holds classes that the model does not have, such as {}. Their samples count as wrong.",
        labels.source, excerpt(known[count])));
  }
  return known;
}

std::vector<uint64_t> label_fingerprints(const Labels& labels) {
  std::vector<uint64_t> hashes(labels.count());
  for (int64_t sample = 0; sample < labels.count(); ++sample) {
    if (!labels.names.empty()) {
      hashes[sample] = hash_bytes(composed(labels.names[sample]));
      continue;
    }
    std::string bytes;
    for (int64_t i = 0; i < labels.width; ++i)
      append_number<float>(bytes, labels.numbers[sample * labels.width + i] + 0.0);
    hashes[sample] = hash_bytes(bytes);
  }
  return hashes;
}

Indices class_indices(const Labels& labels, const std::vector<std::string>& classes) {
  // Rows that lack a class's column have moved the later classes up.
  if (labels.hot_width > 0 && std::ranges::any_of(classes, [&](const std::string& name) {
        return parse_amount(name, '.').value_or(Amount{}).value >= labels.hot_width;
      })) {
    throw FileError(fmt::format(
        "{} holds one-hot rows of {} columns, which are too few to tell the classes apart. Give "
        "each class a column, as in training, or give the classes' numbers.",
        labels.source, labels.hot_width));
  }
  // An earlier run's classes need not be composed, and may hold a name in both forms.
  std::map<std::string, int64_t> index_of;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    index_of[classes[i]] = i;
    index_of.emplace(composed(classes[i]), i);
  }
  const auto index = [&](const std::string& name) {
    return index_of.contains(name) ? index_of.at(name) : index_of.at(composed(name));
  };
  Indices indices = first_alike(labels);
  for (int64_t i = 0; i < labels.count(); ++i) {
    indices[i] = indices[i] == i ? index(class_name(labels, i)) : indices[indices[i]];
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
