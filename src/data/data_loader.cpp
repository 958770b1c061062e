#include "ferry/data_loader.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/parallel.hpp"
#include "data/dataset_internals.hpp"
#include "data/prefetcher.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

Tensor move_unchanged(const Tensor& x, const Device& device) { return x.to(device); }

struct DeleteUnlessForked {
  void operator()(const Prefetcher* prefetcher) const {
    if (prefetcher->has_its_threads()) delete prefetcher;
  }
};

}  // namespace

/// One loop over a loader.
class DataLoader::Epoch {
 public:
  Epoch(DataLoader loader, const LoaderPosition& start)
      : loader_(std::move(loader)),
        number_(start.epoch),
        key_(choose_key(start)),
        order_(num_obs(loader_.data_)) {
    std::iota(order_.begin(), order_.end(), 0);
    if (options().shuffle) shuffle(order_, key_);
    if (options().parallel || (work() == detail::Work::decoding && !options().collate)) {
      prefetch_from(start.batch);
    }
  }

  Batch batch(int64_t index) {
    if (index == current_index_) return current_;
    current_ = {};
    current_index_ = -1;
    if (prefetcher_ && !prefetcher_->has_its_threads()) prefetch_from(index);
    // The threads only go forward, one batch at a time.
    const bool is_prefetched = prefetcher_ && index >= prefetcher_->position();
    while (is_prefetched && prefetcher_->position() <= index) current_ = prefetcher_->take();
    if (!is_prefetched) current_ = make_here(index);
    current_index_ = index;
    loader_.progress_->position = index + 1 == loader_.size()
                                      ? LoaderPosition{.epoch = number_ + 1}
                                      : LoaderPosition{number_, index + 1, key_};
    return current_;
  }

 private:
  const DataLoaderOptions& options() const { return loader_.options_; }
  detail::Work work() const { return DatasetInternals::samples(loader_.data_).work; }

  void prefetch_from(int64_t first) {
    const Prefetcher::Work batches = {
        .first = first,
        .end = loader_.size(),
        .begin = [this](int64_t index) { return begin_job(index); },
        .deliver = [this](const Batch& batch) { return placed(batch); }};
    prefetcher_.reset(
        new Prefetcher(batches, options().threads > 0 ? options().threads : core::thread_count()));
  }

  uint64_t choose_key(const LoaderPosition& start) const {
    if (options().seed) return core::mix_bits(core::mix_bits(*options().seed) + start.epoch);
    if (start.batch > 0) return start.key;
    return options().shuffle || work() != detail::Work::copying ? random_key() : 0;
  }

  std::unique_ptr<BatchJob> begin_job(int64_t index) const {
    const auto rest = std::span(order_).subspan(index * options().batch_size);
    const auto members = rest.first(std::min<size_t>(options().batch_size, rest.size()));
    return std::make_unique<BatchJob>(loader_.data_, options(), members, key_);
  }

  Batch placed(const Batch& batch) const {
    const auto place = [this](const Tensor& x) { return loader_.place_(x, loader_.device_); };
    return {place(batch.x), batch.y.has_value() ? place(batch.y) : batch.y};
  }

  Batch make_here(int64_t index) const {
    const std::unique_ptr<BatchJob> job = begin_job(index);
    for (int64_t part = 0; part < job->parts(); ++part) job->make_part(part);
    return placed(job->finish());
  }

  const DataLoader loader_;
  const int64_t number_;
  const uint64_t key_;
  std::vector<int64_t> order_;
  int64_t current_index_ = -1;
  Batch current_;
  /// Last, so that its threads end before what they read.
  std::unique_ptr<Prefetcher, DeleteUnlessForked> prefetcher_;
};

DataLoader::DataLoader(Dataset data, const DataLoaderOptions& options)
    : data_(std::move(data)), options_(options), place_(move_unchanged) {
  if (options.batch_size < 1) {
    throw Error(fmt::format("DataLoader: expected a batch_size of at least 1, found {}.",
                            options.batch_size));
  }
  if (options.threads < 0) {
    throw Error(fmt::format("DataLoader: expected 0 threads or more, found {}.", options.threads));
  }
  if (options.shard.index < 0 || options.shard.index >= options.shard.count) {
    throw Error(fmt::format("DataLoader: there is no shard {} among {}.", options.shard.index,
                            options.shard.count));
  }
}

int64_t DataLoader::size() const {
  const int64_t samples = num_obs(data_);
  const bool has_partial_batch = options_.partial && samples % options_.batch_size != 0;
  return samples / options_.batch_size + (has_partial_batch ? 1 : 0);
}

void DataLoader::set_position(const LoaderPosition& position) const {
  if (position.epoch < 0 || position.epoch == INT64_MAX || position.batch < 0 ||
      position.batch >= std::max<int64_t>(size(), 1)) {
    throw Error(fmt::format(
        "DataLoader: there is no batch {} of epoch {}; an epoch has {} batches. Use the data and "
        "the batch size that the position is from.",
        position.batch, position.epoch, size()));
  }
  *progress_ = {.position = position, .next_loop = position};
}

DataLoader::Iterator::Iterator(const DataLoader& loader) : end_(loader.size()) {
  const LoaderPosition start = loader.progress_->next_loop;
  *loader.progress_ = {.position = start, .next_loop = {.epoch = start.epoch + 1}};
  epoch_ = std::make_shared<Epoch>(loader, start);
  index_ = start.batch;
}

Batch DataLoader::Iterator::operator*() const {
  if (index_ >= end_) throw Error(fmt::format("DataLoader: an epoch has only {} batches.", end_));
  return epoch_->batch(index_);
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
