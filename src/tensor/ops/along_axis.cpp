#include "tensor/ops/along_axis.hpp"

#include "base/arithmetic.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"

namespace ferry {
namespace {

using Kind = core::Indexing::Kind;

/// Kernels jump about in these, so they must have memory.
Tensor in_memory(const Tensor& x) { return Internals::data(x).operand.is_iota ? densely(x) : x; }

Tensor with_positions(const core::Indexing& work, const Tensor& values, const Tensor& positions) {
  const Shape shape = {values.size(0), positions.size(1), values.size(2)};
  return ferry::apply(work, {in_memory(values), broadcast_to(in_memory(positions), shape)});
}

/// Positions that many lines share need sorting only once.
Tensor without_repeats(Tensor positions) {
  for (const int axis : {0, 2}) {
    if (layout_of(positions).strides[axis] == 0) positions = slice(positions, axis, {0, 1});
  }
  return positions;
}

}  // namespace

Tensor as_lines(const Tensor& x, int first, int last) {
  const auto count = [&](int from, int to) {
    return core::subshape(x.shape(), from, to).elements();
  };
  return reshape(x, {count(0, first), count(first, last), count(last, x.rank())});
}

Tensor gather_lines(const Tensor& values, const Tensor& positions) {
  return with_positions({Kind::gather, positions.size(1)}, values, positions);
}

Tensor argsort_lines(const Tensor& values, bool descending) {
  return ferry::apply(
      core::Indexing{.kind = Kind::argsort, .length = values.size(1), .descending = descending},
      in_memory(values));
}

// Sorting first lets each place find its own values, so no two threads write to one place and the
// sums come out the same on every run.
Tensor scatter_lines(const Tensor& values, const Tensor& positions, int64_t length,
                     core::Reducer reducer) {
  const Tensor distinct = without_repeats(positions);
  const Tensor order = argsort_lines(distinct, false);
  return with_positions({Kind::segments, length, reducer}, gather_lines(values, order),
                        gather_lines(distinct, order));
}

Tensor running_sums(const Tensor& values) {
  constexpr int64_t chunk = 256;
  const int64_t outer = values.size(0);
  const int64_t length = values.size(1);
  const int64_t inner = values.size(2);
  if (length <= chunk || Internals::data(values).device->is_host()) {
    return ferry::apply(core::Indexing{Kind::scan, length}, in_memory(values));
  }
  // A GPU's thread takes one line, so a long one is cut up, and each chunk then raised by the sum
  // of those before it.
  const int64_t chunks = core::ceil_div(length, chunk);
  const auto zeros = [&](int64_t count) { return zeros_like(slice(values, 1, {0, count})); };
  const Tensor padded = concatenate({values, zeros(chunks * chunk - length)}, 1);
  const Tensor within = reshape(running_sums(reshape(padded, {outer * chunks, chunk, inner})),
                                {outer, chunks, chunk, inner});
  const Tensor totals = running_sums(select(within, 2, -1));
  const Tensor before = concatenate({zeros(1), slice(totals, 1, {0, -1})}, 1);
  return slice(as_lines(within + unsqueeze(before, 2), 1, 3), 1, {0, length});
}

}  // namespace ferry
