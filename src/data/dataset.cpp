#include "ferry/dataset.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "ferry/observations.hpp"
#include "ferry/views.hpp"
#include "io/prefetch.hpp"
#include "tensor/apply.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

/// On the CPU and in row-major order, so that making a batch copies nothing but its own rows.
Tensor in_rows(const Tensor& x) { return in_order(cpu(x), core::row_major_order(x.rank())); }

/// Those rows of `x` as `dtype`. `convert` is given each row's bytes and its place in the result.
template <class Convert>
Tensor take_rows(const Tensor& x, const std::vector<int64_t>& indices, DType dtype,
                 Convert convert) {
  Shape shape = x.shape();
  shape[0] = 1;
  const int64_t row_bytes = shape.elements() * size_of(x.dtype());
  const int64_t result_row_bytes = shape.elements() * size_of(dtype);
  shape[0] = std::ssize(indices);

  const HostBytes source(x);
  return host_tensor(dtype, shape, [&](std::span<std::byte> result) {
    const auto row = [&](size_t i) {
      return source.bytes().subspan(indices[i] * row_bytes, row_bytes);
    };
    for (size_t i = 0; i < indices.size(); ++i) {
      if (i + 1 < indices.size()) prefetch_start(row(i + 1));
      convert(row(i), result.data() + i * result_row_bytes);
    }
  });
}

void copy_row(std::span<const std::byte> row, std::byte* result) {
  std::copy(row.begin(), row.end(), result);
}

void scale_pixels(std::span<const std::byte> row, std::byte* result) {
  const auto* pixels = reinterpret_cast<const uint8_t*>(row.data());
  auto* values = reinterpret_cast<float*>(result);
  const size_t count = row.size();
#pragma omp simd
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(pixels[i]) / 255;
}

detail::Samples rows_of(const Tensor& inputs, const Tensor& targets, bool holds_pixels) {
  const bool has_targets = targets.has_value();
  const Shape& y_shape = (has_targets ? targets : inputs).shape();
  if (inputs.rank() == 0 || y_shape.rank() == 0 || inputs.size(0) != y_shape[0]) {
    throw ShapeError(fmt::format(
        "Dataset: expected inputs and targets with the same number of samples along their first "
        "axis, found shapes {} and {}.",
        inputs.shape(), y_shape));
  }
  const auto many = [x = in_rows(inputs), y = has_targets ? in_rows(targets) : Tensor(),
                     holds_pixels](const std::vector<int64_t>& indices) {
    return Batch{.x = holds_pixels ? take_rows(x, indices, DType::f32, scale_pixels)
                                   : take_rows(x, indices, x.dtype(), copy_row),
                 .y = y.has_value() ? take_rows(y, indices, y.dtype(), copy_row) : y};
  };
  return {.count = inputs.size(0), .many = many, .work = detail::Work::copying};
}

}  // namespace

void check_index(const char* caller, const Dataset& data, int64_t index) {
  if (index >= 0 && index < num_obs(data)) return;
  throw Error(
      fmt::format("{}: a dataset of {} samples has no index {}.", caller, num_obs(data), index));
}

Dataset::Dataset(detail::Samples samples, std::vector<std::string> classes)
    : samples_(std::make_shared<detail::Samples>(std::move(samples))),
      classes_(std::move(classes)) {
  if (samples_->count < 0) {
    throw Error(
        fmt::format("Dataset: expected num_obs to be 0 or more, found {}.", samples_->count));
  }
}

Dataset::Dataset(const Tensor& x, const Tensor& y) : Dataset(rows_of(x, y, false), {}) {}

Dataset Dataset::of_images(const Tensor& images, const Tensor& labels,
                           const std::vector<std::string>& classes) {
  if ((images.rank() != 3 && images.rank() != 4) || labels.rank() != 1 ||
      is_floating(labels.dtype())) {
    throw ShapeError(fmt::format(
        "Dataset: expected images [n, height, width] or [n, channels, height, width] and integer "
        "labels [n], found {} and {} {}.",
        images.shape(), labels.dtype(), labels.shape()));
  }
  for (const int64_t label : labels.to_vector<int64_t>()) {
    if (label >= 0 && label < std::ssize(classes)) continue;
    throw Error(fmt::format("Dataset: label {} is not the index of one of the {} classes.", label,
                            classes.size()));
  }
  const bool holds_pixels = images.dtype() == DType::u8;
  const Tensor x = holds_pixels ? images : images.to(DType::f32);
  return {rows_of(x.rank() == 3 ? unsqueeze(x, 1) : x, labels.to(DType::i64), holds_pixels),
          classes};
}

Shape Dataset::sample_shape() const {
  const Tensor x = get_obs(*this, std::vector<int64_t>(samples_->count > 0 ? 1 : 0)).x;
  return std::vector<int64_t>(x.shape().begin() + 1, x.shape().end());
}

int64_t num_obs(const Dataset& data) { return DatasetInternals::samples(data).count; }

Batch get_obs(const Dataset& data, int64_t index) {
  check_index("get_obs", data, index);
  const detail::Samples& samples = DatasetInternals::samples(data);
  return samples.one ? samples.one(index) : unbatch(samples.many({index})).at(0);
}

Batch get_obs(const Dataset& data, const std::vector<int64_t>& indices) {
  for (const int64_t index : indices) check_index("get_obs", data, index);
  const detail::Samples& samples = DatasetInternals::samples(data);
  if (samples.many) return samples.many(indices);
  std::vector<Batch> each;
  each.reserve(indices.size());
  for (const int64_t index : indices) each.push_back(samples.one(index));
  return batch(each);
}

Batch get_obs(const Dataset& data, std::initializer_list<int64_t> indices) {
  return get_obs(data, std::vector(indices));
}

std::string obs_name(const Dataset& data, int64_t index) {
  check_index("obs_name", data, index);
  const detail::Samples& samples = DatasetInternals::samples(data);
  return samples.name ? samples.name(index) : fmt::format("sample {}", index);
}

}  // namespace ferry
