#include "tensor/ops/resampling.hpp"

#include <algorithm>

#include "base/bounded_cache.hpp"
#include "compile/dispatch.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "ir/resampling.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/deferred.hpp"
#include "tensor/ops/composite.hpp"

namespace ferry {
namespace {

using core::joined;
using AllTaps = std::vector<AxisTaps>;

const AxisTaps* find(const AllTaps& axes, int64_t axis) {
  const auto found = std::ranges::find(axes, axis, &AxisTaps::axis);
  return found != axes.end() ? &*found : nullptr;
}

Shape result_shape(Shape shape, const AllTaps& axes) {
  for (const AxisTaps& along : axes) shape[along.axis] = along.results();
  return shape;
}

/// Small tables are kept, so that a compiled function finds the same tensors at each call.
template <class T>
Tensor table(const std::vector<T>& values, int64_t taps, DType dtype, const Tensor& like) {
  constexpr size_t most_kept_values = 1 << 14;
  static auto& kept = *new core::BoundedCache<Tensor>(64);
  const auto make = [&] {
    const Tensor host(values, {std::ssize(values) / taps, taps});
    return evaluated(evaluated(host.to(dtype)).to(like.device()));
  };
  if (values.size() > most_kept_values) return make();
  const core::Key key =
      core::Key().add(static_cast<void*>(Internals::data(like).device), dtype, taps, values);
  Tensor found = kept.find(key.bytes());
  if (!found.has_value()) kept.insert(key.bytes(), found = make());
  return found;
}

bool only_repeats(const AxisTaps& along, int64_t inputs) {
  if (!along.weights.empty() || along.results() % inputs != 0) return false;
  for (int64_t result = 0; result < along.results(); ++result) {
    if (along.positions[result] != result / (along.results() / inputs)) return false;
  }
  return true;
}

/// A broadcast needs no positions, can join the kernel that reads it, and has a sum for a gradient.
Tensor repeated(const Tensor& x, const AllTaps& axes, const core::AxisList& order) {
  Shape single, spread;
  for (const int64_t axis : order) {
    single.push_back(x.size(axis));
    spread.push_back(x.size(axis));
    if (const AxisTaps* along = find(axes, axis)) {
      single.push_back(1);
      spread.push_back(along->results() / x.size(axis));
    }
  }
  const Tensor copies = broadcast_to(reshape(permute(x, order), single), spread);
  return permute(reshape(copies, core::picked(result_shape(x.shape(), axes), order)),
                 core::inverse_order(order));
}

Tensor gathered_along(const Tensor& x, int axis, const AxisTaps& along) {
  const Shape lying = joined({along.results()}, core::repeated(x.rank() - axis - 1, 1));
  const Tensor weights =
      along.weights.empty() ? Tensor() : table(along.weights, along.taps, x.dtype(), x);
  Tensor sum;
  for (int64_t tap = 0; tap < along.taps; ++tap) {
    std::vector<int32_t> positions, exist;
    for (size_t at = tap; at < along.positions.size(); at += along.taps) {
      positions.push_back(std::max(along.positions[at], 0));
      exist.push_back(along.positions[at] >= 0 ? 1 : 0);
    }
    Tensor term = gather(x, select(table(positions, 1, DType::i64, x), 1, 0), axis);
    if (weights.has_value()) term = term * reshape(select(weights, 1, tap), lying);
    if (std::ranges::count(exist, 0) > 0)
      term = where(reshape(table(exist, 1, DType::boolean, x), lying), term, 0);
    sum = sum.has_value() ? sum + term : term;
  }
  return sum;
}

/// Gathering in the order of memory spares a copy, and keeps the channels last if they are.
Tensor decomposed(const Tensor& x, const AllTaps& axes) {
  const core::AxisList order = core::memory_order(layout_of(x));
  const auto has_weights = [](const AxisTaps& along) { return !along.weights.empty(); };
  Tensor y = permute(x, order);
  if (std::ranges::any_of(axes, has_weights)) y = y.to(core::compute_type(x.dtype()));
  for (int place = x.rank() - 1; place >= 0; --place) {
    if (const AxisTaps* along = find(axes, order[place])) y = gathered_along(y, place, *along);
  }
  return permute(y, core::inverse_order(order)).to(x.dtype());
}

/// For each input, the results that take it. Nothing if a few are taken by so many that the table
/// would be mostly empty.
std::optional<AxisTaps> transposed(const AxisTaps& along, int64_t inputs) {
  std::vector<std::vector<std::pair<int32_t, double>>> takers(inputs);
  for (size_t at = 0; at < along.positions.size(); ++at) {
    if (along.positions[at] < 0) continue;
    auto& own = takers[along.positions[at]];
    const auto result = static_cast<int32_t>(at / along.taps);
    if (own.empty() || own.back().first != result) own.emplace_back(result, 0);
    own.back().second += along.weights.empty() ? 1 : along.weights[at];
  }
  AxisTaps back{along.axis, 1, {}};
  for (const auto& own : takers) back.taps = std::max(back.taps, std::ssize(own));
  if (back.taps * inputs > 8 * (std::ssize(along.positions) + inputs)) return std::nullopt;
  for (auto& own : takers) {
    own.resize(back.taps, {-1, 0});
    for (const auto& [result, weight] : own) {
      back.positions.push_back(result);
      back.weights.push_back(weight);
    }
  }
  return back;
}

/// Nothing if the device has no kernel for it.
Tensor run_whole(const Tensor& x, const AllTaps& axes, const core::AxisList& order) {
  if (!is_floating(x.dtype()) ||
      !core::has_kernel_for(*Internals::data(x).device, core::Resampling::name))
    return {};
  core::Composite op{core::Resampling::name,
                     {},
                     {x.dtype(), core::dense_layout(result_shape(x.shape(), axes), order)},
                     0};
  std::vector inputs = {x};
  AllTaps adjoint;
  for (const AxisTaps& along : axes) {
    op.attributes.push_back(along.axis);
    inputs.push_back(table(along.positions, along.taps, DType::i32, x));
    inputs.push_back(
        table(along.weights.empty() ? std::vector(along.positions.size(), 1.0) : along.weights,
              along.taps, core::compute_type(x.dtype()), x));
    if (!Tape::any_follows(x)) continue;
    std::optional<AxisTaps> back = transposed(along, x.size(along.axis));
    if (!back) return {};
    adjoint.push_back(std::move(*back));
  }
  if (!is_claimed(op, inputs)) return {};
  Tensor result;
  {
    const Tape::Pause unrecorded;
    result = ferry::apply(op, std::span<const Tensor>(inputs));
  }
  Tape::record({&x, 1}, result, [&](size_t) -> Pullback {
    return [adjoint](const Tensor& g) { return resampled(g, adjoint); };
  });
  return result;
}

}  // namespace

Tensor resampled(const Tensor& x, const AllTaps& axes) {
  if (axes.empty()) return x;
  // Convolutions want the channels innermost.
  const bool is_image = x.rank() > 2 && find(axes, 0) == nullptr && find(axes, 1) == nullptr;
  const core::AxisList order =
      is_image ? core::channels_last_order(x.rank()) : core::memory_order(layout_of(x));
  const auto repeats = [&](const AxisTaps& along) {
    return only_repeats(along, x.size(along.axis));
  };
  if (x.rank() + axes.size() <= Shape::max_rank && std::ranges::all_of(axes, repeats))
    return repeated(x, axes, order);
  const Tensor whole = run_whole(x, axes, order);
  return whole.has_value() ? whole : decomposed(x, axes);
}

}  // namespace ferry
