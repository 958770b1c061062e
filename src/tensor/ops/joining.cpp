#include "base/format.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

Tensor join(std::span<const Tensor> parts, int axis) {
  constexpr size_t most_at_once = 128;
  if (parts.size() == 1) return parts[0];
  if (parts.size() <= most_at_once) return ferry::apply(core::Concatenate{axis}, parts);
  std::vector<Tensor> groups;
  for (size_t first = 0; first < parts.size(); first += most_at_once) {
    groups.push_back(
        join(parts.subspan(first, std::min(most_at_once, parts.size() - first)), axis));
  }
  return join(groups, axis);
}

}  // namespace

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) throw ShapeError("concatenate: expected at least one tensor, found none.");
  axis = resolve_axis(axis, parts[0].shape());
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) {
    Shape expected = parts[0].shape();
    if (part.rank() == expected.rank()) expected[axis] = part.size(axis);
    if (part.shape() != expected) {
      throw ShapeError(fmt::format("concatenate: shapes {} and {} may differ only along axis {}.",
                                   parts[0].shape(), part.shape(), axis));
    }
    dtype = promoted(dtype, part.dtype());
  }
  std::vector<Tensor> present;
  for (const Tensor& part : parts) {
    if (part.size(axis) > 0) present.push_back(part.to(dtype));
  }
  return present.empty() ? parts[0].to(dtype) : join(present, axis);
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> widened;
  widened.reserve(parts.size());
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      throw ShapeError(fmt::format("stack: expected one shape, found {} and {}.", parts[0].shape(),
                                   part.shape()));
    }
    widened.push_back(unsqueeze(part, axis));
  }
  return concatenate(widened, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  int64_t left = x.size(axis);
  for (const int64_t size : sizes) left = size < 0 || left < 0 ? -1 : left - size;
  if (left != 0) {
    throw ShapeError(fmt::format("split: the sizes [{}] do not add up to axis {} of shape {}.",
                                 fmt::join(sizes, ", "), axis, x.shape()));
  }
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(slice(x, axis, {start, start + size}));
    start += size;
  }
  return parts;
}

std::vector<Tensor> unstack(const Tensor& x, int axis) {
  std::vector<Tensor> parts = split(x, std::vector<int64_t>(x.size(axis), 1), axis);
  for (Tensor& part : parts) part = squeeze(part, axis);
  return parts;
}

}  // namespace ferry
