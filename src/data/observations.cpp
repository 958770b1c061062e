#include "ferry/observations.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/moving.hpp"
#include "ferry/random.hpp"
#include "ferry/reductions.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

using Indices = std::vector<int64_t>;

Indices all_indices(const Dataset& data, bool shuffled) {
  Indices indices(num_obs(data));
  std::iota(indices.begin(), indices.end(), 0);
  if (shuffled) shuffle(indices, random_key());
  return indices;
}

/// A dataset whose sample `i` is sample `index_of(i)` of `data`.
Dataset renumbered(const Dataset& data, int64_t count,
                   const std::function<int64_t(int64_t)>& index_of) {
  const detail::Samples& source = DatasetInternals::samples(data);
  detail::Samples view = {.count = count,
                          .name = [=](int64_t index) { return obs_name(data, index_of(index)); },
                          .work = source.work};
  if (source.one) view.one = [=](int64_t index) { return get_obs(data, index_of(index)); };
  if (source.many) {
    view.many = [=](Indices indices) {
      for (int64_t& index : indices) index = index_of(index);
      return get_obs(data, indices);
    };
  }
  return DatasetInternals::make(std::move(view), data.classes());
}

/// Each sample's label. Without labels, all samples have the same one.
Indices strata_of(const Dataset& data, const Tensor& labels) {
  if (!labels.has_value()) return Indices(num_obs(data));
  if (labels.shape() != Shape{num_obs(data)} || is_floating(labels.dtype())) {
    throw ShapeError(fmt::format(
        "split_obs: expected `stratified` to be an integer for each of {} samples, found {} {}.",
        num_obs(data), labels.dtype(), labels.shape()));
  }
  return labels.to_vector<int64_t>();
}

}  // namespace

uint64_t random_key() {
  return static_cast<uint64_t>(rand({}, DType::f64).item<double>() * 0x1p64);
}

// Fisher and Yates's, because the order that std::shuffle gives differs between libraries.
void shuffle(Indices& order, uint64_t key) {
  for (size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[core::mix_bits(key ^ core::mix_bits(left)) % left]);
  }
}

void check_same_shape(const Shape& first, const Shape& other) {
  if (first == other) return;
  throw ShapeError(
      fmt::format("batch: expected samples of one shape, found {} and {}. Resize them with "
                  "map_obs, or give the DataLoader a `collate` that pads them.",
                  first, other));
}

Dataset obs_view(const Dataset& data, Indices indices) {
  for (const int64_t index : indices) check_index("obs_view", data, index);
  const auto kept = std::make_shared<const Indices>(std::move(indices));
  return renumbered(data, std::ssize(*kept), [kept](int64_t index) { return (*kept)[index]; });
}

Dataset shuffle_obs(const Dataset& data) { return obs_view(data, all_indices(data, true)); }

TrainAndTest split_obs(const Dataset& data, double at, const SplitOptions& options) {
  const std::vector<Dataset> parts = split_obs(data, std::vector{at}, options);
  return {parts[0], parts[1]};
}

std::vector<Dataset> split_obs(const Dataset& data, const std::vector<double>& at,
                               const SplitOptions& options) {
  std::vector<double> ends(at.size());
  std::partial_sum(at.begin(), at.end(), ends.begin());
  constexpr double rounding = 1e-9;
  for (size_t i = 0; i < at.size(); ++i) {
    if (at[i] >= 0 && ends[i] <= 1 + rounding) continue;
    throw Error(
        fmt::format("split_obs: expected shares of 0 or more that add up to at most 1, found {}.",
                    fmt::join(at, ", ")));
  }
  struct Stratum {
    int64_t size = 0, dealt = 0;
    size_t part = 0;
  };
  const Indices labels = strata_of(data, options.stratified);
  std::map<int64_t, Stratum> strata;
  for (const int64_t label : labels) ++strata[label].size;

  std::vector<Indices> members(at.size() + 1);
  for (const int64_t index : all_indices(data, options.shuffle)) {
    auto& [size, dealt, part] = strata[labels[index]];
    while (part < ends.size() && dealt >= std::llround(ends[part] * size)) ++part;
    members[part].push_back(index);
    ++dealt;
  }
  std::vector<Dataset> parts;
  parts.reserve(members.size());
  for (Indices& indices : members) parts.push_back(obs_view(data, std::move(indices)));
  return parts;
}

std::vector<TrainAndTest> kfolds(const Dataset& data, int64_t k) {
  const int64_t count = num_obs(data);
  if (k < 2 || k > count) {
    throw Error(fmt::format(
        "kfolds: expected from 2 folds to one for each of {} samples, found {}.", count, k));
  }
  std::vector<TrainAndTest> folds;
  for (int64_t fold = 0, start = 0; fold < k; ++fold) {
    const int64_t size = count / k + (fold < count % k ? 1 : 0);
    folds.push_back(
        {renumbered(data, count - size, [=](int64_t i) { return i < start ? i : i + size; }),
         renumbered(data, size, [=](int64_t i) { return start + i; })});
    start += size;
  }
  return folds;
}

Dataset map_obs(std::function<Batch(const Batch&)> f, const Dataset& data,
                const MapOptions& options) {
  detail::Samples mapped = {.count = num_obs(data), .name = DatasetInternals::samples(data).name};
  if (options.batched) {
    mapped.many = [f = std::move(f), data](const Indices& at) { return f(get_obs(data, at)); };
  } else {
    mapped.one = [f = std::move(f), data](int64_t at) { return f(get_obs(data, at)); };
  }
  return DatasetInternals::make(std::move(mapped), data.classes());
}

Tensor batch(const std::vector<Tensor>& samples) {
  if (samples.empty()) throw ShapeError("batch: expected at least one sample.");
  for (const Tensor& sample : samples) check_same_shape(samples[0].shape(), sample.shape());
  return stack(samples);
}

Batch batch(const std::vector<Batch>& samples) {
  std::vector<Tensor> x, y;
  for (const Batch& sample : samples) {
    x.push_back(sample.x);
    if (sample.y.has_value()) y.push_back(sample.y);
  }
  if (!y.empty() && y.size() != x.size()) {
    throw ShapeError(
        fmt::format("batch: only {} of {} samples have a target.", y.size(), x.size()));
  }
  return {batch(x), y.empty() ? Tensor() : batch(y)};
}

std::vector<Tensor> unbatch(const Tensor& samples) { return unstack(samples); }

std::vector<Batch> unbatch(const Batch& samples) {
  const std::vector<Tensor> x = unstack(samples.x);
  const std::vector<Tensor> y =
      samples.y.has_value() ? unstack(samples.y) : std::vector<Tensor>(x.size());
  if (x.size() != y.size()) {
    throw ShapeError(fmt::format("unbatch: found {} inputs but {} targets.", x.size(), y.size()));
  }
  std::vector<Batch> each(x.size());
  for (size_t i = 0; i < x.size(); ++i) each[i] = {x[i], y[i]};
  return each;
}

std::vector<Tensor> chunk(const Tensor& x, int64_t count, int axis) {
  if (count < 1) throw Error(fmt::format("chunk: expected 1 part or more, found {}.", count));
  const int64_t size = (x.size(axis) - 1) / count + 1;
  Indices sizes;
  for (int64_t left = x.size(axis); left > 0; left -= size) sizes.push_back(std::min(left, size));
  return split(x, sizes, axis);
}

Tensor normalise(const Tensor& x) { return normalise(x, {}); }

Tensor normalise(const Tensor& input, const NormaliseOptions& options) {
  const Tensor x = widened(input);
  const ReduceOptions along = {.axis = options.axis, .keep_axes = true};
  return rounded_like((x - mean(x, along)) / sqrt(var(x, along) + options.eps * options.eps),
                      input);
}

Tensor to(const Tensor& x, const Device& device) { return x.to(device); }

Batch to(const Batch& batch, const Device& device) {
  return {batch.x.to(device), batch.y.has_value() ? batch.y.to(device) : batch.y};
}

}  // namespace ferry
