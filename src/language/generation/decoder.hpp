#pragma once

#include <list>
#include <mutex>

#include "ferry/language_model.hpp"
#include "language/generation/sampling.hpp"

namespace ferry::language {

/// What a step takes, and gives for the next one. Its tensors stay on the device.
struct Step {
  Tensor ids;           ///< [rows, length]
  Tensor start = {};    ///< As in TokenInputs.
  Tensor padding = {};  ///< [rows, 1]: how many places each row leaves free on its left, if any do.
  Tensor seen = {};     ///< As `sample` takes it.

  auto ferry_members() { return std::tie(ids, start, padding, seen); }
};

/// Caches of one size, with the compiled step that writes them.
class Decoder {
 public:
  Decoder(const LanguageModel& model, int64_t rows, int64_t capacity);

  int64_t rows() const { return caches_[0].keys.size(0); }
  int64_t capacity() const { return caches_[0].keys.size(1); }
  /// Takes over what a smaller one holds.
  void copy_from(const Decoder& other) const;

  /// Reads the ids, and chooses the next ones.
  Step operator()(const Step& step, const Sampling& sampling, const Tensor& uniforms) const {
    return step_(step, sampling, uniforms);
  }

 private:
  std::vector<KeyValueCache> caches_;
  std::function<Step(const Step&, const Sampling&, const Tensor&)> step_;
};

/// The few that were used last, so that the next call finds its step compiled.
class DecoderPool {
 public:
  /// What idle caches may hold, apart from the latest.
  static constexpr int64_t most_idle_tokens = 2048;

  explicit DecoderPool(const LanguageModel& model) : model_(model) {}

  Decoder take(int64_t rows, int64_t capacity);
  void give_back(Decoder decoder);

 private:
  LanguageModel model_;
  std::mutex mutex_;
  std::list<Decoder> idle_;
};

}  // namespace ferry::language
