#include "ferry/data_loader.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/parallel.hpp"
#include "data/dataset_internals.hpp"
#include "ferry/observations.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

Tensor move_unchanged(const Tensor& x, const Device& device) { return x.to(device); }

std::vector<Batch> each_sample(const Dataset& data, const std::vector<int64_t>& indices,
                               bool in_parallel) {
  std::vector<Batch> samples(indices.size());
  // An exception must not leave a thread of the team.
  std::vector<std::exception_ptr> failures(indices.size());
  core::parallel_for(std::ssize(indices), in_parallel ? INFINITY : 0, [&](int64_t i, int64_t last) {
    try {
      for (; i < last; ++i) samples[i] = get_obs(data, indices[i]);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return samples;
}

}  // namespace

DataLoader::DataLoader(Dataset data, const DataLoaderOptions& options)
    : data_(std::move(data)), options_(options), place_(move_unchanged) {
  if (options.batch_size < 1) {
    throw Error(fmt::format("DataLoader: expected a batch_size of at least 1, found {}.",
                            options.batch_size));
  }
}

int64_t DataLoader::size() const {
  const int64_t samples = num_obs(data_);
  const bool has_partial_batch = options_.partial && samples % options_.batch_size != 0;
  return samples / options_.batch_size + (has_partial_batch ? 1 : 0);
}

DataLoader::Iterator::Iterator(const DataLoader& loader)
    : loader_(&loader), order_(num_obs(loader.data_)) {
  std::iota(order_.begin(), order_.end(), 0);
  if (!loader.options_.shuffle) return;
  const std::optional<uint64_t>& seed = loader.options_.seed;
  shuffle(order_,
          seed ? core::mix_bits(core::mix_bits(*seed) + (*loader.epochs_begun_)++) : random_key());
}

Batch DataLoader::gather(const std::vector<int64_t>& indices) const {
  const bool in_parallel = options_.parallel && DatasetInternals::samples(data_).one;
  if (!in_parallel && !options_.collate) return get_obs(data_, indices);
  const std::vector<Batch> samples = each_sample(data_, indices, in_parallel);
  return options_.collate ? options_.collate(samples) : ferry::batch(samples);
}

Batch DataLoader::batch(const std::vector<int64_t>& order, int64_t index) const {
  const auto first = order.begin() + index * options_.batch_size;
  const auto last = first + std::min<int64_t>(options_.batch_size, order.end() - first);
  const Batch batch = gather(std::vector<int64_t>(first, last));
  return {place_(batch.x, device_), batch.y.has_value() ? place_(batch.y, device_) : batch.y};
}

DataLoader DataLoader::placed(Placement place, const Device& device) const {
  DataLoader loader = *this;
  loader.place_ = place;
  loader.device_ = device;
  return loader;
}

DataLoader gpu(const DataLoader& loader) { return loader.placed(to_gpu, gpu_device()); }

DataLoader cuda(const DataLoader& loader) { return loader.placed(to_gpu, cuda_device()); }

DataLoader cpu(const DataLoader& loader) { return to(loader, Device()); }

DataLoader to(const DataLoader& loader, const Device& device) {
  return loader.placed(move_unchanged, device);
}

}  // namespace ferry
