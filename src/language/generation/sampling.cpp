#include "language/generation/sampling.hpp"

#include <cmath>

#include "base/arithmetic.hpp"
#include "ferry/indexing.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"

namespace ferry::language {
namespace {

const ReduceOptions each_row = {.axis = -1, .keep_axes = true};

/// As `top_k`. The k largest lie in the k groups whose own largest are largest, so two short sorts
/// do for that of the whole vocabulary.
ValuesAndIndices likeliest(const Tensor& x, int64_t k) {
  const int64_t rows = x.size(0), size = x.size(1);
  const auto width = static_cast<int64_t>(std::sqrt(size / k));
  if (width < 4) return top_k(x, k);
  const int64_t groups = core::ceil_div(size, width);
  const Tensor padded = concatenate({x, filled(x, {rows, groups * width - size}, -INFINITY)}, 1);
  const Tensor chosen = top_k(max(reshape(padded, {rows, groups, width}), {.axis = -1}), k).indices;
  const Tensor places = reshape(unsqueeze(chosen, -1) * width + positions(x, width), {rows, -1});
  const auto [values, among] = top_k(take_along_axis(padded, places, 1), k);
  return {values, take_along_axis(places, among, 1)};
}

Tensor drawn(const Tensor& scores, const Tensor& highest, const Sampling& sampling,
             const Tensor& uniforms) {
  const int64_t size = scores.size(1),
                k = sampling.top_k > 0 ? std::min(sampling.top_k, size) : size;
  const auto [values, tokens] =
      k < size || sampling.top_p < 1 ? likeliest(scores, k) : ValuesAndIndices{scores, {}};
  Tensor weights = where(values == highest, 1, exp((values - highest) / sampling.temperature));
  if (sampling.top_p < 1) {
    const Tensor before = cumsum(weights) - weights;
    weights =
        where((before < sampling.top_p * sum(weights, each_row)) | (positions(scores, k) == 0),
              weights, 0);
  }
  if (sampling.min_p > 0) weights = where(weights >= sampling.min_p, weights, 0);
  // A parallel scan may round its sums out of order, so a token without weight is ruled out.
  const Tensor sums = where(weights > 0, cumsum(weights), -1);
  const Tensor place = argmax(sums >= uniforms * max(sums, each_row), each_row);
  return tokens.has_value() ? take_along_axis(tokens, place, 1) : place;
}

}  // namespace

Tensor sample(const Tensor& logits, const Sampling& sampling, const Tensor& seen,
              const Tensor& uniforms) {
  Tensor scores = logits.to(DType::f32);
  if (const double penalty = sampling.repetition_penalty; penalty != 1)
    scores = where(seen, where(scores < 0, scores * penalty, scores / penalty), scores);
  const Tensor highest = max(scores, each_row);
  const Tensor token = sampling.temperature == 0 ? argmax(scores, each_row)
                                                 : drawn(scores, highest, sampling, uniforms);
  return where(isfinite(highest), token, -1);
}

}  // namespace ferry::language
