#pragma once

// Indices count from 0, and one that is out of range is treated as by `gather`.

#include <optional>

#include "ferry/export.hpp"
#include "ferry/indexing.hpp"
#include "ferry/initialisers.hpp"
#include "ferry/quantization.hpp"
#include "ferry/random.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct EmbeddingOptions {
  Init init = randn;
  /// This row starts as zeros, and gets no gradient.
  std::optional<int64_t> padding_idx = {};
};

/// y = weight[x]
/// x: integer indices [...], or floating or boolean one-hot rows [..., vocabulary].
/// y: [..., features]. weight: [vocabulary, features].
struct Embedding {
  Param weight;
  std::optional<int64_t> padding_idx;
  std::optional<QuantizedMatrix> quantized;  ///< In place of `weight`, which then holds nothing.
  FERRY_LAYER(weight, quantized)

  Embedding(int64_t vocabulary, int64_t features, const EmbeddingOptions& options = {});
  explicit Embedding(QuantizedMatrix matrix) : quantized(std::move(matrix)) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

struct EmbeddingBagOptions {
  Combine reduction = Combine::mean;
  Init init = randn;
};

/// Looks up each bag of indices and reduces it to one row. An empty bag gives zeros.
/// weight: [vocabulary, features].
struct EmbeddingBag {
  Param weight;
  Combine reduction;
  FERRY_LAYER(weight)

  EmbeddingBag(int64_t vocabulary, int64_t features, const EmbeddingBagOptions& options = {});
  /// Bags of one size. x: indices [..., bag] or one-hot [..., bag, vocabulary]. y: [..., features].
  Tensor operator()(const Tensor& x) const;
  /// Bags of any sizes, end to end in `indices`: [n]. `offsets`: [bags] holds where each starts, in
  /// ascending order. y: [bags, features].
  Tensor operator()(const Tensor& indices, const Tensor& offsets) const;
  std::string description() const;
};

}  // namespace ferry
FERRY_EXPORT_END
