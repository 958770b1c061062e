#include "distributed/buckets.hpp"

#include <algorithm>

#include "ferry/device.hpp"
#include "ferry/views.hpp"

namespace ferry {
namespace {

/// A bucket is closed once it holds this much. The first is small, so that it sets off early.
constexpr int64_t first_bucket_bytes = 1 << 20, bucket_bytes = 16 << 20;

bool can_join(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.device() == b.device();
}

}  // namespace

std::vector<Bucket> fill_buckets(const std::vector<Tensor>& tensors) {
  std::vector<Bucket> buckets;
  int64_t room = 0;
  for (size_t place = tensors.size(); place-- > 0;) {
    const Tensor& tensor = tensors[place];
    if (tensor.elements() == 0) continue;
    if (room <= 0 || !can_join(tensor, tensors[buckets.back().back()])) {
      room = buckets.empty() ? first_bucket_bytes : bucket_bytes;
      buckets.emplace_back();
    }
    buckets.back().push_back(place);
    room -= tensor.elements() * size_of(tensor.dtype());
  }
  // An odd size would leave all that follow it unaligned, and so slower to read.
  const auto keeps_alignment = [&](size_t place) { return tensors[place].elements() % 16 == 0; };
  for (Bucket& bucket : buckets)
    std::stable_partition(bucket.begin(), bucket.end(), keeps_alignment);
  return buckets;
}

Tensor flattened(const Tensor& x, const core::AxisList& order) {
  return reshape(permute(x, order), {-1});
}

Tensor unflattened(const Tensor& vector, int64_t start, const Shape& shape,
                   const core::AxisList& order) {
  core::AxisList inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[order[axis]] = axis;
  const Tensor part = slice(vector, 0, {start, start + shape.elements()});
  return permute(reshape(part, core::picked(shape, order)), inverse);
}

}  // namespace ferry
