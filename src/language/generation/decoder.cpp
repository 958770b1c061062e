#include "language/generation/decoder.hpp"

#include <algorithm>

#include "ferry/compile.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"

namespace ferry::language {
namespace {

Step advance(const LanguageModel& model, const std::vector<KeyValueCache>& caches, const Step& step,
             const Sampling& sampling, const Tensor& uniforms) {
  const int64_t length = step.ids.size(1);
  const Tensor start = step.start.has_value() ? step.start : filled(step.ids, {}, 0);
  TokenInputs inputs = {.caches = caches, .start = step.start};
  if (step.padding.has_value()) {
    inputs.mask = positions(start, caches[0].keys.size(1)) >= step.padding;
    // A row that has filled the context goes along with the others, and its tokens are dropped.
    inputs.positions =
        clip(positions(start, length) + start - step.padding, 0, model.context_length() - 1);
  }
  const Tensor logits = model.logits(select(model.features(step.ids, inputs), 1, -1));
  const Tensor ids = sample(logits, sampling, step.seen, uniforms);
  return {ids, start + length, step.padding,
          step.seen.has_value() ? step.seen | (positions(ids, logits.size(1)) == ids) : Tensor()};
}

}  // namespace

Decoder::Decoder(const LanguageModel& model, int64_t rows, int64_t capacity)
    : caches_(model.new_caches(rows, capacity)),
      step_(compile_pure([model, caches = caches_](const Step& step, const Sampling& sampling,
                                                   const Tensor& uniforms) {
        return advance(model, caches, step, sampling, uniforms);
      })) {}

void Decoder::copy_from(const Decoder& other) const {
  for (size_t layer = 0; layer < caches_.size(); ++layer) {
    for (State KeyValueCache::*part : {&KeyValueCache::keys, &KeyValueCache::values}) {
      const State& own = caches_[layer].*part;
      own.set(update_slice(own, 1, 0, other.caches_[layer].*part));
    }
  }
}

Decoder DecoderPool::take(int64_t rows, int64_t capacity) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      idle_, [&](const Decoder& one) { return one.rows() == rows && one.capacity() == capacity; });
  if (found == idle_.end()) {
    lock.unlock();
    return {model_, rows, capacity};
  }
  Decoder decoder = std::move(*found);
  idle_.erase(found);
  return decoder;
}

void DecoderPool::give_back(Decoder decoder) {
  const std::lock_guard lock(mutex_);
  int64_t tokens = 0;
  idle_.remove_if([&](const Decoder& one) {
    return (tokens += one.rows() * one.capacity()) > most_idle_tokens;
  });
  idle_.push_front(std::move(decoder));
}

}  // namespace ferry::language
