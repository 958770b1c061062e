#include "ferry/data_loader.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "ferry/random.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

Tensor move_unchanged(const Tensor& x, const Device& device) { return x.to(device); }

/// Fisher and Yates's, because the order that std::shuffle gives differs between libraries.
void shuffle(std::vector<int64_t>& order) {
  const auto key = static_cast<uint64_t>(rand({}, DType::f64).item<double>() * 0x1p64);
  for (size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[core::mix_bits(key ^ core::mix_bits(left)) % left]);
  }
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
  if (loader.options_.shuffle) shuffle(order_);
}

Batch DataLoader::batch(const std::vector<int64_t>& order, int64_t index) const {
  const auto first = order.begin() + index * options_.batch_size;
  const auto last = first + std::min<int64_t>(options_.batch_size, order.end() - first);
  const Batch batch = get_obs(data_, std::vector<int64_t>(first, last));
  return {place_(batch.x, device_), place_(batch.y, device_)};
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
