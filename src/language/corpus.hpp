#pragma once

// Text to learn from or to be scored on.

#include <span>

#include "ferry/dataset.hpp"
#include "ferry/language_model.hpp"

namespace ferry::language {

/// Tokens that the model reads in one go.
struct Passage {
  std::vector<int64_t> ids;
  std::vector<int64_t> targets;  ///< The positions whose tokens are to be predicted. None is 0.
};

/// One line of a file. A long text makes several passages, and so does a conversation whose
/// template writes an answer otherwise once more turns follow it.
using Example = std::vector<Passage>;

/// JSON Lines with `text` or `messages`. It reports all their faults at once.
std::vector<Example> read_examples(const std::string& path, const LanguageModel& model);
/// The same if the file's name or its first line says so, and otherwise one example of plain text.
std::vector<Example> read_any_text(const std::string& path, const LanguageModel& model);

int64_t count_targets(const Example& example);

/// x: ids, padded on the right. y: [2, targets], their places in x and their labels, padded too.
Batch batch_of(std::span<const Passage* const> passages, const LanguageModel& model);

/// The sum of a batch's cross entropies. Only the targets get logits.
Tensor summed_loss(const LanguageModel& model, const Tensor& x, const Tensor& y);

/// Sums the loss over examples, compiled and in batches of bounded memory.
class Scorer {
 public:
  explicit Scorer(const LanguageModel& model);
  double operator()(std::span<const Example> examples) const;

 private:
  LanguageModel model_;
  std::function<Tensor(const Tensor&, const Tensor&)> loss_;
};

}  // namespace ferry::language
