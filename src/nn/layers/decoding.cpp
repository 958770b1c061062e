#include "ferry/decoding.hpp"

#include <cmath>

#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/data.hpp"

namespace ferry {

using core::joined;
using core::subshape;

RotaryPositions::RotaryPositions(int64_t head_size, const RotaryPositionsOptions& options)
    : interleaved(options.interleaved) {
  if (head_size < 2 || head_size % 2 != 0 || !(options.base > 0 && std::isfinite(options.base))) {
    refuse("RotaryPositions", fmt::format("an even head size and a base above 0, found {} and {}",
                                          head_size, options.base));
  }
  // In f32, as published models' were when they were trained.
  std::vector<float> values;
  for (int64_t i = 0; i < head_size; i += 2) {
    values.push_back(1 / std::pow(static_cast<float>(options.base),
                                  static_cast<float>(i) / static_cast<float>(head_size)));
  }
  frequencies = State(Tensor(values, {head_size / 2}));
}

Tensor RotaryPositions::operator()(const Tensor& x) const {
  return (*this)(x, positions(x, x.rank() < 2 ? 1 : x.size(-2)));
}

Tensor RotaryPositions::operator()(const Tensor& x, const Tensor& places) const {
  const LayerScope scope(*this);
  const int64_t pairs = frequencies.size(0);
  const Shape leading = subshape(x.shape(), 0, x.rank() - 1);
  if (x.rank() < 2 || x.size(-1) % (2 * pairs) != 0 ||
      core::broadcast_shapes(places.shape(), leading) != leading) {
    refuse(description(),
           fmt::format("[batch..., length, heads * {}] and positions for [batch..., length], found "
                       "shapes {} and {}",
                       2 * pairs, x.shape(), places.shape()));
  }
  // Each feature meets its partner through a flipped view, so that all of it is one expression.
  const Shape head = interleaved ? Shape{pairs, 2} : Shape{2, pairs};
  const int side = interleaved ? -1 : -2;
  const Tensor parted =
      widened(reshape(x, joined(joined(leading, {x.size(-1) / (2 * pairs)}), head)));
  const Tensor speeds = reshape(widened(frequencies), interleaved ? Shape{pairs, 1} : Shape{pairs});
  const Tensor angles =
      reshape(places, joined(places.shape(), {1, 1, 1})).to(speeds.dtype()) * speeds;
  const Tensor is_first = reshape(positions(x, 2) == 0, interleaved ? Shape{2} : Shape{2, 1});
  const Tensor sines = where(is_first, -sin(angles), sin(angles));
  return reshape(rounded_like(parted * cos(angles) + flip(parted, side) * sines, x), x.shape());
}

std::string RotaryPositions::description() const {
  return Description("RotaryPositions", fmt::to_string(2 * frequencies.size(0)))
      .note(interleaved, "interleaved")
      .text();
}

KeyValueCache::KeyValueCache(const Shape& shape, const Tensor& like) {
  if (shape.rank() < 2 || !is_floating(like.dtype())) {
    refuse("KeyValueCache", fmt::format("floating [batch..., capacity, features], found {} {}",
                                        like.dtype(), shape));
  }
  keys = State(filled(like, shape, 0));
  values = State(filled(like, shape, 0));
}

Tensor KeyValueCache::attend(const Tensor& q, const Tensor& k, const Tensor& v,
                             const TensorOrNumber& start, const AttentionOptions& options) const {
  if (q.rank() < 2 || k.rank() < 2 || q.size(-2) != k.size(-2)) {
    refuse("KeyValueCache",
           fmt::format("a key for each query, found q {} and k {}", q.shape(), k.shape()));
  }
  keys.set(update_slice(keys, -2, start, k));
  values.set(update_slice(values, -2, start, v));
  const Tensor own = unsqueeze(positions(q, q.size(-2)) + start, 1),
               others = positions(q, keys.size(-2));
  AttentionOptions within = options;
  within.mask = others <= own;
  if (options.window > 0) within.mask = within.mask & (others > own - options.window);
  if (options.mask.has_value()) within.mask = within.mask & options.mask;
  within.causal = within.need_weights = false;
  within.window = std::min<int64_t>(options.window, 0);
  return dot_product_attention(q, keys, values, within).y;
}

}  // namespace ferry
