#include "data/files/array_names.hpp"

#include <algorithm>
#include <functional>
#include <span>

#include "io/text.hpp"

namespace ferry {
namespace {

constexpr std::string_view train_words[] = {"train", "training"};
constexpr std::string_view test_words[] = {"test", "testing", "val", "valid", "validation"};
constexpr std::string_view input_words[] = {"x", "images", "features", "inputs", "data"};
constexpr std::string_view label_words[] = {"y", "labels", "label", "targets", "target"};

std::optional<int> rank_in(std::span<const std::string_view> words, std::string_view word) {
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional<int>(found - words.begin());
}

/// The set that the name says it belongs to, and the rest of it.
std::pair<SplitWord, std::string> parse_name(const std::string& name) {
  const std::string lower = lower_case(name);
  if (const size_t joint = lower.find_first_of("_-"); joint != std::string::npos) {
    const std::string first = lower.substr(0, joint), second = lower.substr(joint + 1);
    if (const auto set = split_word(first)) return {*set, second};
    if (const auto set = split_word(second)) return {*set, first};
  }
  return {{Split::unnamed, 0}, lower};
}

/// The best of the names whose set is wanted and whose other word is among `roles`.
std::optional<size_t> find_best(const std::vector<std::string>& names,
                                std::span<const std::string_view> roles,
                                const std::function<bool(const SplitWord&)>& is_wanted) {
  std::optional<size_t> best;
  std::pair<int, int> best_rank;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto [set, word] = parse_name(names[i]);
    const std::optional<int> role = rank_in(roles, word);
    if (!role || !is_wanted(set) || (best && best_rank <= std::pair(set.rank, *role))) continue;
    best = i;
    best_rank = {set.rank, *role};
  }
  return best;
}

}  // namespace

std::optional<SplitWord> split_word(std::string_view word) {
  if (const auto rank = rank_in(train_words, word)) return SplitWord{Split::train, *rank};
  if (const auto rank = rank_in(test_words, word)) return SplitWord{Split::test, *rank};
  return std::nullopt;
}

std::optional<size_t> find_inputs(const std::vector<std::string>& names,
                                  const std::vector<Split>& splits) {
  for (const Split split : splits) {
    const auto is_wanted = [&](const SplitWord& set) { return set.split == split; };
    if (const auto found = find_best(names, input_words, is_wanted)) return found;
  }
  return std::nullopt;
}

std::optional<size_t> find_labels(const std::vector<std::string>& names,
                                  const std::string& inputs) {
  const auto [own_set, word] = parse_name(inputs);
  if (!rank_in(input_words, word)) return std::nullopt;
  return find_best(names, label_words,
                   [own = own_set](const SplitWord& set) { return set == own; });
}

}  // namespace ferry
