#include "onnx/operators/heads.hpp"

#include "tensor/ops/promotion.hpp"

namespace ferry::onnx {
namespace {

/// [batch, heads, ...] as [batch, groups, the heads of each, ...]. Size one stays so along both.
Tensor grouped(const Tensor& given, int64_t groups) {
  const Tensor x =
      reshape(given, joined(core::repeated(std::max(4 - given.rank(), 0), 1), given.shape()));
  const int64_t outer = std::min(groups, x.size(1));
  return reshape(x, {x.size(0), outer, x.size(1) / outer, x.size(2), x.size(3)});
}

}  // namespace

Tensor by_heads(const Tensor& x, int64_t heads) {
  if (x.rank() == 4) return x;
  expect(x.rank() == 3 && heads > 0, "4 axes, or 3 and a number of heads, found {}", x.shape());
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Tensor arranged_like(const Tensor& y, const Shape& input) {
  if (input.rank() == 4) return y;
  return reshape(swap_axes(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
}

AttentionCall grouped_attention(const Tensor& q, const Tensor& k, const Tensor& v, double scale,
                                double cap, const Tensor& bias) {
  const int64_t groups = k.size(1);
  expect(groups > 0 && q.size(1) > 0 && q.size(1) % groups == 0,
         "a number of heads that divides {}, found {}", q.size(1), groups);
  expect(subshape(k.shape(), 0, 3) == subshape(v.shape(), 0, 3) && k.size(0) == q.size(0) &&
             k.size(3) == q.size(3),
         "queries, keys and values that fit together, found {}, {} and {}", q.shape(), k.shape(),
         v.shape());
  const DType dtype = promoted(q.dtype(), promoted(k.dtype(), v.dtype()));
  AttentionCall call{.q = grouped(q.to(dtype), groups),
                     .k = grouped(k.to(dtype), groups),
                     .v = grouped(v.to(dtype), groups),
                     .scale = cap > 0 ? scale / cap : scale,
                     .cap = std::max(cap, 0.0)};
  if (!bias.has_value()) return call;
  const Shape scores = joined(subshape(q.shape(), 0, 3), {k.size(2)});
  expect(core::broadcast_shapes(bias.shape(), scores) == scores,
         "a mask that broadcasts to {}, found {}", scores, bias.shape());
  call.bias = grouped(bias, groups);
  return call;
}

Tensor ungrouped(const Tensor& x) {
  return reshape(x, {x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)});
}

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, int64_t size,
               bool is_interleaved) {
  const int64_t half = size / 2;
  const auto table = [&](const Tensor& rows) {
    expect(rows.rank() == 3 && rows.size(2) == half, "angles [batch, length, {}], found {}", half,
           rows.shape());
    return unsqueeze(rows, 1);
  };
  const Tensor cosine = table(cosines), sine = table(sines);
  const Tensor a = slice(x, 3, is_interleaved ? SliceOptions{0, size, 2} : SliceOptions{0, half});
  const Tensor b =
      slice(x, 3, is_interleaved ? SliceOptions{1, size, 2} : SliceOptions{half, size});
  const Tensor pairs =
      stack({cosine * a - sine * b, sine * a + cosine * b}, is_interleaved ? 4 : 3);
  const Tensor turned = reshape(pairs, joined(subshape(x.shape(), 0, 3), {size}));
  return concatenate({turned, slice(x, 3, {size})}, 3);
}

}  // namespace ferry::onnx
