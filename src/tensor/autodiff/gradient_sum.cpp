#include "tensor/autodiff/gradient_sum.hpp"

#include <algorithm>
#include <utility>

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"

namespace ferry {
namespace {

/// Puts the gradient back where the slice came from, among zeros. Its step is positive.
Tensor unsliced(const Tensor& gradient, const core::Slice& slice, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  // To a fold of one-tap windows, the axes before are the batch and those after are the channels.
  const int64_t before = core::subshape(shape, 0, slice.axis).elements();
  const int64_t after = core::subshape(shape, slice.axis + 1, shape.rank()).elements();
  const Tensor taps = swap_axes(reshape(gradient, {before, slice.count, after, 1}), 1, 2);
  const core::Fold fold{{{slice.count}, {1}, {slice.start}, {slice.step}, {1}},
                        {shape[slice.axis]}};
  return reshape(swap_axes(ferry::apply(fold, taps), 1, 2), shape);
}

}  // namespace

void GradientSum::add(const Tensor& part) {
  dtype_ = part.dtype();
  const bool widens = core::is_half(dtype_) && expected_ > 2;
  // Not before a second part comes: a use that leads nowhere sends none.
  total_ = !total_.has_value() ? part : (widens ? total_.to(DType::f32) : total_) + part;
}

void GradientSum::add_slice(const Tensor& part, const core::Slice& slice, const Shape& shape) {
  shape_ = shape;
  Piece piece{slice, part};
  if (slice.step < 0) {
    piece = {{slice.axis, slice.start + (slice.count - 1) * slice.step, slice.count, -slice.step},
             flip(part, slice.axis)};
  }
  if (piece.slice.step > 1 && slice.count > 1) {
    expect_part();
    return add(unsliced(piece.gradient, piece.slice, shape));
  }
  // Slices that overlap must not pile up.
  if (elements_in_pieces_ + part.elements() > shape.elements()) {
    expected_ += 2;
    add_pieces();
  }
  elements_in_pieces_ += part.elements();
  pieces_.push_back(std::move(piece));
}

Tensor GradientSum::take() {
  add_pieces();
  return has_value() ? std::exchange(total_, {}).to(dtype_) : Tensor();
}

void GradientSum::add_pieces() {
  std::ranges::stable_sort(pieces_, {}, [](const Piece& piece) {
    return std::pair(piece.slice.axis, piece.slice.start);
  });
  while (!pieces_.empty()) {
    expect_part();
    add(joined_layer());
  }
  elements_in_pieces_ = 0;
}

/// Takes the first piece, and all that follow it along its axis without overlapping.
Tensor GradientSum::joined_layer() {
  const Piece first = pieces_[0];
  const int axis = first.slice.axis;
  std::vector<Tensor> parts;
  std::vector<Piece> rest;
  int64_t end = 0;
  const auto fill_up_to = [&](int64_t start) {
    Shape gap = shape_;
    gap[axis] = start - end;
    if (start > end)
      parts.push_back(
          constant(*Internals::data(first.gradient).device, gap, 0, first.gradient.dtype()));
  };
  for (Piece& piece : pieces_) {
    if (piece.slice.axis != axis || piece.slice.start < end) {
      rest.push_back(std::move(piece));
      continue;
    }
    fill_up_to(piece.slice.start);
    parts.push_back(std::move(piece.gradient));
    end = piece.slice.start + piece.slice.count;
  }
  const bool is_alone = rest.size() + 1 == pieces_.size();
  pieces_ = std::move(rest);
  if (is_alone) return unsliced(first.gradient, first.slice, shape_);
  fill_up_to(shape_[axis]);
  return concatenate(parts, axis);
}

}  // namespace ferry
