#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ferry/dataset.hpp"

namespace ferry {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;  ///< Anew for each epoch, in an order that follows from `seed`.
  bool partial = true;   ///< Keeps a last batch that is smaller than the others.
  /// Makes a batch's samples on all cores, if the dataset makes them one by one. Its `get_obs` must
  /// then be safe to call from several threads, and the random numbers it draws have no set order.
  bool parallel = false;
  /// Joins samples into a batch, as one that pads sequences does. By default they are stacked.
  std::function<Batch(const std::vector<Batch>&)> collate = {};
  /// Gives the shuffle a seed of its own, so that nothing else that draws random numbers affects
  /// it.
  std::optional<uint64_t> seed = {};
};

/// A dataset in batches. Each loop over it is one epoch: `for (auto [x, y] : loader)`.
class DataLoader {
 public:
  explicit DataLoader(Dataset data, const DataLoaderOptions& options = {});

  /// The number of batches in an epoch.
  int64_t size() const;

  struct End {};

  class Iterator {
   public:
    Batch operator*() const { return loader_->batch(order_, index_); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(End /*end*/) const { return index_ == loader_->size(); }

   private:
    friend DataLoader;
    explicit Iterator(const DataLoader& loader);

    const DataLoader* loader_;
    std::vector<int64_t> order_;
    int64_t index_ = 0;
  };

  Iterator begin() const { return Iterator(*this); }
  End end() const { return {}; }

 private:
  using Placement = Tensor (*)(const Tensor&, const Device&);

  Batch gather(const std::vector<int64_t>& indices) const;
  Batch batch(const std::vector<int64_t>& order, int64_t index) const;
  DataLoader placed(Placement place, const Device& device) const;
  friend DataLoader gpu(const DataLoader& loader);
  friend DataLoader cuda(const DataLoader& loader);
  friend DataLoader to(const DataLoader& loader, const Device& device);

  Dataset data_;
  DataLoaderOptions options_;
  Placement place_;
  Device device_;
  /// Shared, so that a loop that moves the loader in each epoch still gets a new order.
  std::shared_ptr<uint64_t> epochs_begun_ = std::make_shared<uint64_t>(0);
};

// These return a loader that moves each batch as they would move a tensor.

[[nodiscard]] DataLoader gpu(const DataLoader& loader);
[[nodiscard]] DataLoader cuda(const DataLoader& loader);
[[nodiscard]] DataLoader cpu(const DataLoader& loader);
[[nodiscard]] DataLoader to(const DataLoader& loader, const Device& device);

}  // namespace ferry
