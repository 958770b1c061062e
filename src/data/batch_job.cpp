#include "data/batch_job.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "ferry/views.hpp"
#include "tensor/host.hpp"
#include "tensor/private_stream.hpp"

namespace ferry {
namespace {

std::span<const int64_t> share_of(std::span<const int64_t> members, const BatchShard& shard) {
  const int64_t each = std::ssize(members) / shard.count, extra = std::ssize(members) % shard.count;
  return members.subspan(shard.index * each + std::min(shard.index, extra),
                         each + (shard.index < extra ? 1 : 0));
}

std::vector<int64_t> copy_of(std::span<const int64_t> indices) {
  return {indices.begin(), indices.end()};
}

Tensor without_rows(const Tensor& x) { return x.has_value() ? slice(x, 0, {.stop = 0}) : x; }

}  // namespace

void Stack::put(int64_t row, const Tensor& sample) {
  const HostBytes source(sample);
  {
    const std::lock_guard lock(mutex_);
    if (!batch_.has_value()) {
      sample_shape_ = sample.shape();
      Shape shape = {rows_};
      for (const int64_t size : sample_shape_) shape.push_back(size);
      batch_ = host_tensor(sample.dtype(), shape,
                           [this](std::span<std::byte> bytes) { first_byte_ = bytes.data(); });
    }
    check_same_shape(sample_shape_, sample.shape());
    if (sample.dtype() != batch_.dtype()) {
      throw ShapeError(fmt::format("DataLoader: expected samples of one dtype, found {} and {}.",
                                   batch_.dtype(), sample.dtype()));
    }
    ++filled_;
  }
  std::ranges::copy(source.bytes(), first_byte_ + row * source.bytes().size());
}

Tensor Stack::result() const {
  if (filled_ == 0 || filled_ == rows_) return batch_;
  throw ShapeError(fmt::format("DataLoader: only {} of {} samples have a target.", filled_, rows_));
}

BatchJob::BatchJob(const Dataset& data, const DataLoaderOptions& options,
                   std::span<const int64_t> members, uint64_t key)
    : data_(data),
      options_(options),
      key_(key),
      is_by_sample_(options.collate || !DatasetInternals::samples(data).many),
      share_(share_of(members, options.shard)),
      indices_(copy_of(share_.empty() ? members.first(1) : share_)),
      to_collate_(options.collate ? indices_.size() : 0),
      x_(std::ssize(indices_)),
      y_(std::ssize(indices_)) {}

void BatchJob::make_part(int64_t part) {
  const PrivateStream stream(core::mix_bits(key_) + indices_[part]);
  if (!is_by_sample_) {
    whole_ = get_obs(data_, indices_);
    return;
  }
  const Batch sample = get_obs(data_, indices_[part]);
  if (options_.collate) {
    to_collate_[part] = sample;
    return;
  }
  x_.put(part, sample.x);
  if (sample.y.has_value()) y_.put(part, sample.y);
}

Batch BatchJob::finish() {
  if (options_.collate) {
    const PrivateStream stream(core::mix_bits(~key_) + indices_[0]);
    whole_ = options_.collate(to_collate_);
  } else if (is_by_sample_) {
    whole_ = {x_.result(), y_.result()};
  }
  return share_.empty() ? Batch{without_rows(whole_.x), without_rows(whole_.y)} : whole_;
}

}  // namespace ferry
