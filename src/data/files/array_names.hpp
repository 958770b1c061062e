#pragma once

// What arrays are, by their names: x, y_test, train_images, "X-val".

#include <optional>
#include <string>
#include <vector>

#include "data/files/idx_folder.hpp"

namespace ferry {

/// What a word in lower case, such as "val", calls a set. Lower ranks are preferred.
struct SplitWord {
  Split split;
  int rank;
  bool operator==(const SplitWord&) const = default;
};

std::optional<SplitWord> split_word(std::string_view word);

/// The position of the inputs of the first of `splits` that has any.
std::optional<size_t> find_inputs(const std::vector<std::string>& names,
                                  const std::vector<Split>& splits);
/// The position of the labels that belong to the inputs of that name.
std::optional<size_t> find_labels(const std::vector<std::string>& names, const std::string& inputs);

}  // namespace ferry
