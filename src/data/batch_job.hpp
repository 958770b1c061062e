#pragma once

#include <mutex>
#include <span>

#include "ferry/data_loader.hpp"

namespace ferry {

/// Samples of one shape, copied to their rows of a batch by any number of threads.
class Stack {
 public:
  explicit Stack(int64_t rows) : rows_(rows) {}

  void put(int64_t row, const Tensor& sample);
  /// Holds nothing if no row was put.
  Tensor result() const;

 private:
  std::mutex mutex_;
  int64_t rows_, filled_ = 0;
  Shape sample_shape_;
  Tensor batch_;
  std::byte* first_byte_ = nullptr;
};

/// The making of one batch, in parts that may run at the same time.
class BatchJob {
 public:
  /// `members` are the samples of the whole batch, of which the job reads the options' shard.
  /// `key` is the epoch's. The dataset and the options must outlive the job.
  BatchJob(const Dataset& data, const DataLoaderOptions& options, std::span<const int64_t> members,
           uint64_t key);

  int64_t parts() const { return is_by_sample_ ? std::ssize(indices_) : 1; }
  void make_part(int64_t part);
  /// Once all the parts are made.
  Batch finish();

 private:
  const Dataset& data_;
  const DataLoaderOptions& options_;
  uint64_t key_;
  bool is_by_sample_;
  std::span<const int64_t> share_;
  /// The share, or one sample whose shape an empty share takes.
  std::vector<int64_t> indices_;
  std::vector<Batch> to_collate_;
  Stack x_, y_;
  Batch whole_;
};

}  // namespace ferry
