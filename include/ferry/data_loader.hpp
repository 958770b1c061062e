#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ferry/dataset.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// One of `count` consecutive shares of each batch. The first shares may have one sample more than
/// the last, which may have none.
struct BatchShard {
  int64_t index = 0, count = 1;
};

struct DataLoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;  ///< Anew for each epoch, in an order that follows from `seed`.
  bool partial = true;   ///< Keeps a last batch that is smaller than the others.
  /// Says that your `get_obs`, `map_obs` and `collate` functions are safe to call from several
  /// threads. Batches are then made and moved ahead of the loop, as those from files always are.
  bool parallel = false;
  /// Joins samples into a batch, as one that pads sequences does. By default they are stacked.
  std::function<Batch(const std::vector<Batch>&)> collate = {};
  /// Gives the loader a seed of its own, so that nothing else that draws random numbers affects it.
  std::optional<uint64_t> seed = {};
  int threads = 0;  ///< How many make batches ahead of the loop; by default one for each core.
  BatchShard shard = {};  ///< Only this share of each batch is read.
};

/// The batch that comes next.
struct LoaderPosition {
  int64_t epoch = 0, batch = 0;
  /// What a loader without a seed of its own drew for this epoch. It matters only if `batch` > 0.
  uint64_t key = 0;

  bool operator==(const LoaderPosition&) const = default;
};

/// A dataset in batches. Each loop over it is one epoch: `for (auto [x, y] : loader)`.
/// While a sample is made, `rand` and `randn` draw from a stream that depends only on the seed, the
/// epoch and the sample, so any number of threads gives the same batches.
class DataLoader {
  class Epoch;

 public:
  explicit DataLoader(Dataset data, const DataLoaderOptions& options = {});

  /// The number of batches in an epoch.
  int64_t size() const;

  /// Counts the batches that loops have been given; after an epoch's last, it is the start of the
  /// next. Copies of a loader, moved ones too, share it.
  LoaderPosition position() const { return progress_->position; }
  /// The next loop begins there, and gives the rest of that epoch.
  void set_position(const LoaderPosition& position) const;

  struct End {};

  class Iterator {
   public:
    Batch operator*() const;
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(End /*end*/) const { return index_ == end_; }

   private:
    friend DataLoader;
    explicit Iterator(const DataLoader& loader);

    std::shared_ptr<Epoch> epoch_;
    int64_t index_ = 0, end_ = 0;
  };

  Iterator begin() const { return Iterator(*this); }
  End end() const { return {}; }

 private:
  using Placement = Tensor (*)(const Tensor&, const Device&);
  struct Progress {
    LoaderPosition position, next_loop;
  };

  DataLoader placed(Placement place, const Device& device) const;
  friend DataLoader gpu(const DataLoader& loader);
  friend DataLoader cuda(const DataLoader& loader);
  friend DataLoader to(const DataLoader& loader, const Device& device);

  Dataset data_;
  DataLoaderOptions options_;
  Placement place_;
  Device device_;
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
};

// These return a loader that moves each batch as they would move a tensor.

[[nodiscard]] DataLoader gpu(const DataLoader& loader);
[[nodiscard]] DataLoader cuda(const DataLoader& loader);
[[nodiscard]] DataLoader cpu(const DataLoader& loader);
[[nodiscard]] DataLoader to(const DataLoader& loader, const Device& device);

}  // namespace ferry
FERRY_EXPORT_END
