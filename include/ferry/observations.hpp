#pragma once

// Rearranging datasets and batches. A dataset that these return refers to the samples of the one
// it was given, and copies none.

#include <functional>
#include <vector>

#include "ferry/dataset.hpp"
#include "ferry/export.hpp"
#include "ferry/reductions.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Those samples, in that order.
Dataset obs_view(const Dataset& data, std::vector<int64_t> indices);
/// All the samples, in a random order that follows `seed`.
Dataset shuffle_obs(const Dataset& data);

struct SplitOptions {
  bool shuffle = false;  ///< Before splitting.
  /// An integer label for each sample. Each label's samples are then split in the given shares.
  Tensor stratified = {};
};

/// The first round(at * n) samples, and the rest. 0 <= at <= 1.
TrainAndTest split_obs(const Dataset& data, double at, const SplitOptions& options = {});
/// A part for each share, and a last one for the rest: {0.7, 0.2} gives three.
std::vector<Dataset> split_obs(const Dataset& data, const std::vector<double>& at,
                               const SplitOptions& options = {});
inline std::vector<Dataset> split_obs(const Dataset& data, std::initializer_list<double> at,
                                      const SplitOptions& options = {}) {
  return split_obs(data, std::vector(at), options);
}
/// `k` splits, whose test sets are consecutive and hold each sample once. The first n % k have one
/// sample more than the others. 2 <= k <= n.
std::vector<TrainAndTest> kfolds(const Dataset& data, int64_t k = 5);

struct MapOptions {
  bool batched = false;  ///< `f` takes and gives whole batches, not one sample at a time.
};

/// Applies `f` to each sample whenever it is read, so a random `f` augments. It keeps the classes.
Dataset map_obs(std::function<Batch(const Batch&)> f, const Dataset& data,
                const MapOptions& options = {});

/// Stacks samples of one shape along a new first axis.
Tensor batch(const std::vector<Tensor>& samples);
Batch batch(const std::vector<Batch>& samples);
/// The reverse.
std::vector<Tensor> unbatch(const Tensor& samples);
std::vector<Batch> unbatch(const Batch& samples);
/// At most `count` consecutive views of size ceil(n / count) along the axis; the last may be less.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int axis = 0);

struct NormaliseOptions {
  Axes axis = 0;
  double eps = 1e-5;
};

/// (x - mean) / sqrt(variance + eps^2) along the axis: by default, each feature over the samples.
Tensor normalise(const Tensor& x);
Tensor normalise(const Tensor& x, const NormaliseOptions& options);

}  // namespace ferry
FERRY_EXPORT_END
