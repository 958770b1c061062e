#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/nested.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct ScanOptions {
  int axis = 0;  ///< Of the steps, in each input and each output.
  /// From the last step to the first. Each output stays at its step's place.
  bool reverse = false;
};

template <class Outputs, class Carried>
struct Scanned {
  Outputs y;
  Carried state;

  auto ferry_members() { return std::tie(y, state); }
};

namespace detail {

using FlatScan = Scanned<std::vector<Tensor>, std::vector<Tensor>>;
using FlatStep = std::function<FlatScan(const std::vector<Tensor>&, const std::vector<Tensor>&)>;

FlatScan scan(const FlatStep& step, const std::vector<Tensor>& xs, const std::vector<Tensor>& state,
              const ScanOptions& options);

}  // namespace detail

/// A loop with a carried state and a gradient. For each position along the axis of `xs`,
/// `step(x, state)` gives a pair or struct of an output and the next state; the outputs are
/// stacked. `xs`, the state and the output are each a tensor, an LSTMState, or a vector, tuple or
/// pair of those.
///
///     const auto add = [](const Tensor& x, const Tensor& s) { return std::pair(s + x, s + x); };
///     const auto [sums, total] = scan(add, xs, zeros({}));
///
/// `step` is traced, as by `compile`, so that a long loop compiles as fast as a short one. It is
/// called any number of times, has to do the same in each, and cannot read its values. The first
/// state is broadcast and converted to what the step gives.
template <class Step, class Inputs, class Carried>
auto scan(const Step& step, const Inputs& xs, const Carried& state,
          const ScanOptions& options = {}) {
  static_assert(detail::Nested<Inputs> && detail::Nested<Carried>,
                "scan: the inputs and the state are tensors, or vectors, tuples or pairs of them.");
  const auto as_pair = [&](const Inputs& x, const Carried& before) {
    auto [y, after] = step(x, before);
    return std::pair<std::remove_cvref_t<decltype(y)>, Carried>(std::move(y), std::move(after));
  };
  std::optional<decltype(as_pair(xs, state))> last;
  const auto flat_step = [&](const std::vector<Tensor>& x, const std::vector<Tensor>& before) {
    last.emplace(as_pair(detail::with_tensors(xs, x), detail::with_tensors(state, before)));
    return detail::FlatScan{detail::tensors_in(last->first), detail::tensors_in(last->second)};
  };
  const detail::FlatScan all =
      detail::scan(flat_step, detail::tensors_in(xs), detail::tensors_in(state), options);
  return Scanned<decltype(last->first), Carried>{detail::with_tensors(last->first, all.y),
                                                 detail::with_tensors(state, all.state)};
}

}  // namespace ferry
FERRY_EXPORT_END
