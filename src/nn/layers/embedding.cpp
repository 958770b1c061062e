#include "ferry/embedding.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"

namespace ferry {
namespace {

bool holds_indices(const Tensor& x) {
  return !is_floating(x.dtype()) && x.dtype() != DType::boolean;
}

template <class Layer>
Tensor looked_up(const Layer& layer, const Tensor& table, const Tensor& x) {
  if (holds_indices(x)) {
    try {
      return gather(table, x);
    } catch (const ShapeError& error) {
      throw ShapeError(fmt::format("{}: {}", layer.description(), error.what()));
    }
  }
  if (x.rank() == 0 || x.size(-1) != table.size(0)) {
    refuse(layer.description(),
           fmt::format("integer indices, or one-hot rows of size {}, found {} {}. Convert indices "
                       "with to(DType::i64)",
                       table.size(0), x.dtype(), x.shape()));
  }
  return matmul(as_factor(x, table), table);
}

/// [rows, 1]: true at this one.
Tensor is_row(const Tensor& table, int64_t row) {
  return unsqueeze(positions(table, table.size(0)) == row, 1);
}

}  // namespace

Embedding::Embedding(int64_t vocabulary, int64_t features, const EmbeddingOptions& options)
    : padding_idx(options.padding_idx) {
  const std::string layer = fmt::format("Embedding({}, {})", vocabulary, features);
  Tensor table = initial_weight(layer, options.init, {vocabulary, features});
  if (padding_idx) {
    if (*padding_idx < 0 || *padding_idx >= vocabulary) {
      refuse(layer,
             fmt::format("a padding_idx from 0 to {}, found {}", vocabulary - 1, *padding_idx));
    }
    table = where(is_row(table, *padding_idx), 0, table);
  }
  weight = Param(table);
}

Tensor Embedding::operator()(const Tensor& x) const {
  const LayerScope scope(*this);
  if (quantized)
    return holds_indices(x) ? quantized->rows(x) : looked_up(*this, quantized->dequantized(), x);
  const Tensor table = weight;
  if (!padding_idx) return looked_up(*this, table, x);
  if (!holds_indices(x)) {
    return looked_up(*this, where(is_row(table, *padding_idx), stop_gradient(table), table), x);
  }
  // Masking the rows that were looked up saves a pass over the whole table.
  const Tensor y = looked_up(*this, table, x);
  const Tensor is_padding = (x == *padding_idx) | (x == *padding_idx - table.size(0));
  return where(unsqueeze(is_padding, -1), stop_gradient(y), y);
}

std::string Embedding::description() const {
  const Shape shape = weight_shape(*this);
  return fmt::format("Embedding({}, {})", shape[0], shape[1]);
}

EmbeddingBag::EmbeddingBag(int64_t vocabulary, int64_t features, const EmbeddingBagOptions& options)
    : weight(initial_weight(fmt::format("EmbeddingBag({}, {})", vocabulary, features), options.init,
                            {vocabulary, features})),
      reduction(options.reduction) {}

Tensor EmbeddingBag::operator()(const Tensor& x) const {
  const LayerScope scope(*this);
  const Tensor rows = looked_up(*this, weight, x);
  if (rows.rank() < 2) {
    refuse(description(), fmt::format("an axis for the bag, found shape {}", x.shape()));
  }
  const ReduceOptions over_bag = {.axis = -2};
  if (reduction == Combine::sum || rows.size(-2) == 0) return sum(rows, over_bag);
  if (reduction == Combine::mean) return mean(rows, over_bag);
  return reduction == Combine::max ? max(rows, over_bag) : min(rows, over_bag);
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets) const {
  const LayerScope scope(*this);
  if (indices.rank() != 1 || offsets.rank() != 1 || !holds_indices(indices) ||
      !holds_indices(offsets)) {
    refuse(description(),
           fmt::format("integer vectors of indices and offsets, found {} {} and {} {}",
                       indices.dtype(), indices.shape(), offsets.dtype(), offsets.shape()));
  }
  // An index's bag is the number of bags that start at or before it. Number 0 collects the indices
  // before the first bag, and is dropped.
  const int64_t count = indices.size(0);
  const Tensor starts = scatter(ones_like(offsets).to(DType::i64), offsets, count + 1);
  const Tensor bag = cumsum(slice(starts, 0, {.stop = count}));
  const Tensor bags =
      scatter(looked_up(*this, weight, indices), bag, offsets.size(0) + 1, {.combine = reduction});
  return slice(bags, 0, {.start = 1});
}

std::string EmbeddingBag::description() const {
  return fmt::format("EmbeddingBag({}, {})", weight.size(0), weight.size(1));
}

}  // namespace ferry
