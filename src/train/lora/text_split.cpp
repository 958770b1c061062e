#include "train/lora/text_split.hpp"

#include <fmt/format.h>

#include <set>

#include "data/inputs/fingerprints.hpp"

namespace ferry::runs {
namespace {

using language::Example;

uint64_t hash_after(uint64_t hash, std::vector<int64_t> numbers) {
  numbers.push_back(static_cast<int64_t>(hash));
  return hash_bytes({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof hash});
}

uint64_t hash_of(const Example& example) {
  uint64_t hash = 0;
  for (const language::Passage& passage : example) hash = hash_after(hash, passage.ids);
  return hash;
}

uint64_t digest_of(const std::vector<Example>& examples) {
  uint64_t hash = 0;
  for (const Example& example : examples)
    hash = hash_after(hash, {static_cast<int64_t>(hash_of(example))});
  return hash;
}

}  // namespace

TextSplit split_text(const TrainRunOptions& options, const LanguageModel& model, const Crew& crew) {
  TextSplit split = {language::read_examples(options.data, model), {}, {}};
  std::set<uint64_t> hashes;
  for (const Example& example : split.train) hashes.insert(hash_of(example));
  if (!options.test.empty()) {
    split.test = language::read_examples(options.test, model);
    const size_t learnt = std::erase_if(
        split.test, [&](const Example& one) { return hashes.contains(hash_of(one)); });
    if (learnt > 0) {
      crew.note(fmt::format("{} samples of {} are in the training set too, so they are not tested",
                            learnt, options.test));
    }
  } else if (hashes.size() > 1) {
    const uint64_t first_learnt =
        *std::next(hashes.begin(), std::max<size_t>(hashes.size() / 10, 1));
    for (Example& example : std::exchange(split.train, {}))
      (hash_of(example) < first_learnt ? split.test : split.train).push_back(std::move(example));
  }
  split.digest = fmt::format("{:x} {:x}", digest_of(split.train), digest_of(split.test));
  return split;
}

}  // namespace ferry::runs
