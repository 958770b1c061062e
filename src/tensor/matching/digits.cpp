#include "tensor/matching/digits.hpp"

#include <algorithm>

#include "base/lists.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"

namespace ferry {
namespace {

bool is_copy(const Traced& x) {
  const auto* map = x.as<core::Map>();
  return map != nullptr && map->expr->is_just(core::ScalarOp::input) && x.inputs() == 1 &&
         !x.input(0).operand().is_iota;
}

bool has(const Index& index, int digit) { return std::ranges::count(index, digit) > 0; }

}  // namespace

Index Digits::add(int64_t size) {
  if (size == 1) return {};
  digits_.push_back({size});
  return {static_cast<int>(digits_.size()) - 1};
}

Indices Digits::add(const Shape& shape) {
  Indices axes;
  for (const int64_t size : shape) axes.push_back(add(size));
  return axes;
}

Index Digits::finest(const Index& index) const {
  Index all;
  for (const int digit : index) {
    const Digit& own = digits_[digit];
    own.high < 0 ? all.push_back(digit) : core::extend(all, finest({own.high, own.low}));
  }
  return all;
}

Index Digits::flattened(const Indices& axes) const {
  Index all;
  for (const Index& axis : axes) core::extend(all, axis);
  return finest(all);
}

int64_t Digits::size(const Index& index) const {
  int64_t product = 1;
  for (const int digit : index) product *= digits_[digit].size;
  return product;
}

bool Digits::share_any(const Index& a, const Index& b) const {
  const Index second = finest(b);
  return std::ranges::any_of(finest(a), [&](int digit) { return has(second, digit); });
}

std::optional<Indices> Digits::regrouped(const Indices& axes, const Shape& shape) {
  Index left = flattened(axes);
  if (size(left) != shape.elements()) return std::nullopt;
  auto next = left.begin();
  Indices result;
  for (int64_t wanted : shape) {
    Index& axis = result.emplace_back();
    while (wanted > 1) {
      const int64_t size = digits_[*next].size;
      if (wanted % size == 0) {
        axis.push_back(*next++);
        wanted /= size;
        continue;
      }
      if (size % wanted != 0) return std::nullopt;
      const int high = add(wanted)[0], low = add(size / wanted)[0];
      digits_[*next] = {size, high, low};
      axis.push_back(high);
      *next = low;
      break;
    }
  }
  return result;
}

Indexed Digits::input_of(const Indexed& result, size_t place) {
  const Traced input = result.x.input(place);
  Indices axes(result.axes.end() - input.shape().rank(), result.axes.end());
  for (int axis = 0; axis < input.shape().rank(); ++axis) {
    if (input.shape()[axis] == 1) axes[axis].clear();
  }
  return {input, std::move(axes)};
}

std::optional<Indexed> Digits::source_of(const Indexed& result) {
  const Traced& x = result.x;
  if (x.as<core::Broadcast>() != nullptr || is_copy(x)) return input_of(result, 0);
  if (const auto* permute = x.as<core::Permute>()) {
    Indices axes(result.axes.size());
    for (int axis = 0; axis < permute->axes.rank(); ++axis)
      axes[permute->axes[axis]] = result.axes[axis];
    return Indexed{x.input(0), std::move(axes)};
  }
  if (x.as<core::Reshape>() == nullptr) return std::nullopt;
  std::optional<Indices> axes = regrouped(result.axes, x.input(0).shape());
  if (!axes) return std::nullopt;
  return Indexed{x.input(0), std::move(*axes)};
}

Indexed Digits::first_source_of(Indexed result) {
  while (std::optional<Indexed> source = source_of(result)) result = std::move(*source);
  return result;
}

Tensor Digits::arranged(const Indexed& source, const Indices& wanted) const {
  const Index own = flattened(source.axes);
  Shape split, spaced, spread, whole;
  core::AxisList order;
  for (const int digit : own) split.push_back(digits_[digit].size);
  for (const Index& axis : wanted) {
    const bool is_present = share_any(axis, own);
    whole.push_back(is_present ? size(axis) : 1);
    for (const int digit : is_present ? finest(axis) : Index()) {
      if (has(own, digit)) order.push_back(std::ranges::find(own, digit) - own.begin());
      spaced.push_back(has(own, digit) ? digits_[digit].size : 1);
      spread.push_back(digits_[digit].size);
    }
  }
  Tensor x = source.x.tensor();
  if (!std::ranges::is_sorted(order)) x = permute(reshaped_as_written(x, split), order);
  if (spaced != spread) x = broadcast_to(reshaped_as_written(x, spaced), spread);
  return reshaped_as_written(x, whole);
}

Tensor reshaped_as_written(const Tensor& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  const bool is_view = core::reshaped_layout(layout_of(x), shape).has_value();
  return ferry::apply(core::Reshape{shape},
                      is_view ? x : copy_in_order(x, core::row_major_order(x.rank())));
}

Tensor reshaped_past_copies(const Tensor& x, const Shape& shape) {
  const std::optional<Traced> traced = Traced::of(x);
  if (!traced || !is_copy(Viewing(*traced).base)) return {};
  Digits digits;
  const Indices own = digits.add(x.shape());
  const Indexed source = digits.first_source_of({*traced, own});
  const std::optional<Indices> wanted = digits.regrouped(own, shape);
  if (!wanted || digits.flattened(own).size() > Shape::max_rank) return {};
  return broadcast_to(digits.arranged(source, *wanted), shape);
}

}  // namespace ferry
