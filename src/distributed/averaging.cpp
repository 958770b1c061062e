// Gradients travel in buckets: few enough that latency does not count, and enough that most of them
// are on their way before the backward pass ends. What goes in each follows from the parameters
// alone, since ranks whose batches differ in size may compute their gradients differently.

#include "distributed/averaging.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

/// A bucket is closed once it holds this much. The first is small, so that it sets off early.
constexpr int64_t first_bucket_bytes = 1 << 20, bucket_bytes = 16 << 20;

/// Places in a proposal.
using Bucket = std::vector<size_t>;

/// The last parameters come first, as their gradients do.
std::vector<Bucket> fill_buckets(const std::vector<Tensor>& gradients) {
  std::vector<Bucket> buckets;
  int64_t room = 0;
  for (size_t place = gradients.size(); place-- > 0;) {
    const Tensor& gradient = gradients[place];
    if (gradient.elements() == 0) continue;
    if (room <= 0 || gradient.dtype() != gradients[buckets.back().back()].dtype()) {
      room = buckets.empty() ? first_bucket_bytes : bucket_bytes;
      buckets.emplace_back();
    }
    buckets.back().push_back(place);
    room -= gradient.elements() * size_of(gradient.dtype());
  }
  // An odd size would leave all that follow it unaligned, and so slower to read.
  const auto keeps_alignment = [&](size_t place) { return gradients[place].elements() % 16 == 0; };
  for (Bucket& bucket : buckets)
    std::stable_partition(bucket.begin(), bucket.end(), keeps_alignment);
  return buckets;
}

core::AxisList memory_order_of(const Param& param) {
  return core::memory_order(Internals::data(param)->operand.layout);
}

Tensor flattened(const Tensor& gradient, const Param& param) {
  return reshape(permute(gradient, memory_order_of(param)), {-1});
}

Tensor unflattened(const Tensor& vector, const Param& param) {
  const core::AxisList order = memory_order_of(param);
  core::AxisList inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[order[axis]] = axis;
  return permute(reshape(vector, core::picked(param.shape(), order)), inverse);
}

Tensor packed(const Bucket& bucket, const Proposal& proposal, int64_t weight) {
  std::vector<Tensor> parts;
  for (const size_t place : bucket) {
    const Tensor part = flattened(proposal.gradients[place], proposal.params[place]);
    // The mean over no samples may be anything, and 0 times NaN is not 0.
    parts.push_back(weight == 0 ? zeros_like(part) : weight == 1 ? part : part * weight);
  }
  return concatenate(parts);
}

void unpack(const Bucket& bucket, const Tensor& sums, const Tensor& total_weight,
            Proposal& proposal) {
  int64_t start = 0;
  for (const size_t place : bucket) {
    const int64_t stop = start + proposal.gradients[place].elements();
    proposal.gradients[place] =
        unflattened(slice(sums, 0, {start, stop}), proposal.params[place]) / total_weight;
    start = stop;
  }
}

}  // namespace

void average_over_ranks(Job& job, Proposal& proposal) {
  if (proposal.params.empty()) return;
  const int64_t weight = proposal.samples.value_or(1);
  if (weight < 0) throw Error(fmt::format("update: expected 0 samples or more, found {}.", weight));
  const Device device = proposal.params[0].device();
  const std::vector<Bucket> buckets = fill_buckets(proposal.gradients);

  const bool may_object = proposal.wanted.has_value();
  const Tensor own_weight = full({}, static_cast<double>(weight)).to(device);
  const Tensor objects =
      may_object && weight > 0 ? (!proposal.wanted).to(DType::f32) : zeros_like(own_weight);
  std::vector<Tensor> vectors = {stack({own_weight, objects})};
  for (const Bucket& bucket : buckets) vectors.push_back(packed(bucket, proposal, weight));
  const std::vector<Tensor> sums = job.exchange(std::move(vectors), core::Exchange::Kind::sum);

  const Tensor total_weight = maximum(select(sums[0], 0, 0), 1);
  if (may_object) proposal.wanted = select(sums[0], 0, 1) == 0;
  for (size_t i = 0; i < buckets.size(); ++i)
    unpack(buckets[i], sums[i + 1], total_weight, proposal);
}

}  // namespace ferry
