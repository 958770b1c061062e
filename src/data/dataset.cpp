#include "ferry/dataset.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

/// On the CPU and in row-major order, so that making a batch copies nothing but its own rows.
Tensor in_rows(const Tensor& x) { return in_order(cpu(x), core::row_major_order(x.rank())); }

/// The processor cannot guess which shuffled row comes next, but follows a long one by itself.
/// Unless this is inlined first, GCC finds that it has no effect and drops the call.
[[gnu::always_inline]] inline void prefetch_start(std::span<const std::byte> row) {
  constexpr size_t cache_line = 64, start = 1024;
  for (size_t at = 0; at < std::min(row.size(), start); at += cache_line)
    __builtin_prefetch(&row[at]);
}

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

}  // namespace

Dataset::Dataset(const Tensor& x, const Tensor& y) {
  if (x.rank() == 0 || y.rank() == 0 || x.size(0) != y.size(0)) {
    throw ShapeError(fmt::format(
        "Dataset: expected inputs and targets with the same number of samples along their first "
        "axis, found shapes {} and {}.",
        x.shape(), y.shape()));
  }
  x_ = in_rows(x);
  y_ = in_rows(y);
}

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
  Dataset data(x.rank() == 3 ? unsqueeze(x, 1) : x, labels.to(DType::i64));
  data.holds_pixels_ = holds_pixels;
  data.classes_ = classes;
  return data;
}

Shape Dataset::sample_shape() const {
  return std::vector<int64_t>(x_.shape().begin() + 1, x_.shape().end());
}

int64_t num_obs(const Dataset& data) { return data.x_.size(0); }

Batch get_obs(const Dataset& data, const std::vector<int64_t>& indices) {
  const int64_t count = num_obs(data);
  for (const int64_t index : indices) {
    if (index >= 0 && index < count) continue;
    throw Error(fmt::format("get_obs: a dataset of {} samples has no index {}.", count, index));
  }
  return {.x = data.holds_pixels_ ? take_rows(data.x_, indices, DType::f32, scale_pixels)
                                  : take_rows(data.x_, indices, data.x_.dtype(), copy_row),
          .y = take_rows(data.y_, indices, data.y_.dtype(), copy_row)};
}

}  // namespace ferry
