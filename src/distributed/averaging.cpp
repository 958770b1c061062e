// What goes in each bucket follows from the parameters alone, since ranks whose batches differ in
// size may compute their gradients differently.

#include "distributed/averaging.hpp"

#include "base/format.hpp"
#include "distributed/buckets.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/data.hpp"
#include "tensor/diagnostics/bad_indices.hpp"

namespace ferry {
namespace {

core::AxisList memory_order_of(const Param& param) {
  return core::memory_order(Internals::data(param)->operand.layout);
}

/// Ranks whose losses reach different parameters may well have buckets of the same sizes.
std::string intent_of(const Proposal& proposal) {
  core::Key key;
  key.add(proposal.positions);
  for (const Param& param : proposal.params) key.add(param.shape(), memory_order_of(param));
  return fmt::format("averages the gradients of the {} parameters {}", proposal.params.size(),
                     fingerprint(key));
}

Tensor packed(const Bucket& bucket, const Proposal& proposal, int64_t weight) {
  std::vector<Tensor> parts;
  for (const size_t place : bucket) {
    const Tensor part =
        flattened(proposal.gradients[place], memory_order_of(proposal.params[place]));
    // The mean over no samples may be anything, and 0 times NaN is not 0.
    parts.push_back(weight == 0 ? zeros_like(part) : weight == 1 ? part : part * weight);
  }
  return concatenate(parts);
}

void unpack(const Bucket& bucket, const Tensor& sums, const Tensor& total_weight,
            Proposal& proposal) {
  int64_t start = 0;
  for (const size_t place : bucket) {
    const Param& param = proposal.params[place];
    proposal.gradients[place] =
        unflattened(sums, start, param.shape(), memory_order_of(param)) / total_weight;
    start += param.shape().elements();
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
  const Tensor word = bad_index_word(Internals::backend(device));
  const Tensor has_bad_index =
      word.has_value() ? (word != 0).to(DType::f32) : zeros_like(own_weight);
  std::vector<Tensor> vectors = {stack({own_weight, objects, has_bad_index})};
  for (const Bucket& bucket : buckets) vectors.push_back(packed(bucket, proposal, weight));
  const std::vector<Tensor> sums =
      job.exchange(std::move(vectors), core::Exchange::Kind::sum, intent_of(proposal));

  const Tensor total_weight = maximum(select(sums[0], 0, 0), 1);
  // Another rank may object though this one had no way to.
  proposal.wanted = select(sums[0], 0, 1) == 0;
  const Tensor ranks_at_fault = select(sums[0], 0, 2).to(DType::i64);
  complain_where(
      ranks_at_fault > 0, ranks_at_fault,
      {"update", "{0}: {1} other rank(s) met an index or a label that is out of range."});
  for (size_t i = 0; i < buckets.size(); ++i)
    unpack(buckets[i], sums[i + 1], total_weight, proposal);
}

}  // namespace ferry
