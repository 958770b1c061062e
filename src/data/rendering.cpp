#include "data/rendering.hpp"

#include <algorithm>
#include <cmath>

#include "io/images/transparency.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

/// Where the middle of a result's pixel lies in the source.
double centre_of(const Span& span, int64_t pixel, int64_t results, int64_t sources) {
  const int64_t place = span.is_reversed ? results - 1 - pixel : pixel;
  return std::clamp(span.start + (place + 0.5) * (span.length / results), 0.5, sources - 0.5);
}

/// For each pixel along one axis of the result, the source's pixels that it is a blend of.
struct Blends {
  struct Blend {
    int64_t first, count, first_weight;
  };

  Blends(const Span& span, int64_t results, int64_t sources) : begin(sources) {
    const double reach = std::max(span.length / results, 1.0);
    for (int64_t pixel = 0; pixel < results; ++pixel) {
      const double centre = centre_of(span, pixel, results, sources) - 0.5;
      const int64_t first = std::max<int64_t>(std::floor(centre - reach) + 1, 0);
      const int64_t last = std::min<int64_t>(std::ceil(centre + reach), sources);
      const auto weight = [&](int64_t i) { return reach - std::abs(i - centre); };
      double total = 0;
      for (int64_t i = first; i < last; ++i) total += weight(i);
      blends.push_back({first, last - first, std::ssize(weights)});
      for (int64_t i = first; i < last; ++i) weights.push_back(weight(i) / total);
      begin = std::min(begin, first);
      end = std::max(end, last);
    }
  }

  std::vector<Blend> blends;
  std::vector<float> weights;
  int64_t begin, end = 0;  ///< Of all the pixels that are used.
};

/// Four floats in one register: a colour, and whatever follows it.
using Colour = float __attribute__((vector_size(16)));

template <int channels>
void blend_columns(const float* line, const Blends& columns, float* result, int64_t plane) {
  using Pixel = std::conditional_t<channels == 1, float, Colour>;
  for (const Blends::Blend& blend : columns.blends) {
    const float* from = line + (blend.first - columns.begin) * channels;
    const float* weights = &columns.weights[blend.first_weight];
    Pixel sum = {};
    for (int64_t i = 0; i < blend.count; ++i) {
      Pixel pixel;
      std::memcpy(&pixel, from + i * channels, sizeof pixel);
      sum += weights[i] * pixel;
    }
    if constexpr (channels == 1) {
      *result++ = sum;
    } else {
      for (int channel = 0; channel < channels; ++channel) result[channel * plane] = sum[channel];
      ++result;
    }
  }
}

/// From [height, width, channels] to a plane for each channel. Rows are blended first, because that
/// runs along memory and leaves fewer for the slower pass.
template <int channels, class Sample>
void resample(const Sample* pixels, int64_t width, const Blends& rows, const Blends& columns,
              float* result) {
  const int64_t length = (columns.end - columns.begin) * channels;
  const int64_t plane = std::ssize(rows.blends) * std::ssize(columns.blends);
  std::vector<float> storage(length + 1);
  float* line = storage.data();
  for (const Blends::Blend& blend : rows.blends) {
    std::fill_n(line, length, 0);
    for (int64_t row = 0; row < blend.count; ++row) {
      const Sample* from = pixels + ((blend.first + row) * width + columns.begin) * channels;
      const float weight = rows.weights[blend.first_weight + row];
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) line[i] += weight * from[i];
    }
    blend_columns<channels>(line, columns, result, plane);
    result += columns.blends.size();
  }
}

/// The first one or three planes of `from` as the other number.
void convert_channels(const std::vector<float>& from, bool is_colour, std::span<float> to) {
  if (!is_colour) {
    const size_t plane = to.size() / 3;
    for (size_t start = 0; start < to.size(); start += plane)
      std::copy_n(from.data(), plane, &to[start]);
    return;
  }
  const size_t plane = to.size();
  for (size_t i = 0; i < plane; ++i) {
    to[i] = luma(from[i], from[plane + i], from[2 * plane + i]);
  }
}

/// `fill` writes `channels` planes of the look's height and width.
Tensor finish(int64_t channels, float white, const Preprocessing& look,
              const std::function<void(float*)>& fill) {
  const int64_t plane = look.shape[1] * look.shape[2];
  return host_tensor(DType::f32, look.shape, [&](std::span<std::byte> bytes) {
    const std::span result(reinterpret_cast<float*>(bytes.data()), look.shape.elements());
    if (channels == look.shape[0]) {
      fill(result.data());
    } else {
      std::vector<float> planes(channels * plane);
      fill(planes.data());
      convert_channels(planes, channels == 3, result);
    }
    for (int64_t channel = 0; channel < look.shape[0]; ++channel) {
      const float mean = look.mean.empty() ? 0 : look.mean[channel] * white;
      const float deviation = look.mean.empty() ? white : look.deviation[channel] * white;
      float* values = &result[channel * plane];
#pragma omp simd
      for (int64_t i = 0; i < plane; ++i) values[i] = (values[i] - mean) / deviation;
    }
  });
}

template <class Sample>
void resample_picture(const Picture& picture, const Blends& rows, const Blends& columns,
                      float* result) {
  const auto* pixels = reinterpret_cast<const Sample*>(picture.pixels.view.data());
  (picture.channels == 1 ? resample<1, Sample> : resample<3, Sample>)(pixels, picture.width, rows,
                                                                      columns, result);
}

Span scaled(const Span& span, double factor) {
  return {span.start * factor, span.length * factor, span.is_reversed};
}

}  // namespace

bool can_convert_channels(int64_t from, int64_t to) {
  return from == to || (from >= 1 && from <= 4 && (to == 1 || to == 3));
}

Tensor render(const Tensor& image, float white, const Window& window, const Preprocessing& look) {
  const int64_t height = image.size(1), width = image.size(2);
  const Blends rows(window.rows, look.shape[1], height),
      columns(window.columns, look.shape[2], width);
  const bool has_alpha = image.size(0) != look.shape[0] && image.size(0) % 2 == 0;
  const int64_t channels = image.size(0) - (has_alpha ? 1 : 0);
  const bool holds_bytes = image.dtype() == DType::u8;
  const HostBytes source(holds_bytes ? image : image.to(DType::f32));
  return finish(channels, white, look, [&](float* result) {
    const auto each_plane = [&]<class Sample>(const Sample* pixels) {
      std::vector<Sample> opaque(has_alpha ? channels * height * width : 0);
      if (has_alpha) {
        flatten_alpha({pixels, height, width, static_cast<int>(channels), true, white},
                      look.ignore_alpha, opaque.data());
        pixels = opaque.data();
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        resample<1>(pixels + channel * height * width, width, rows, columns,
                    result + channel * look.shape[1] * look.shape[2]);
      }
    };
    if (holds_bytes) return each_plane(reinterpret_cast<const uint8_t*>(source.bytes().data()));
    each_plane(reinterpret_cast<const float*>(source.bytes().data()));
  });
}

Tensor render(const Picture& picture, const Window& window, const Preprocessing& look) {
  const Blends rows(window.rows, look.shape[1], picture.height);
  const Blends columns(window.columns, look.shape[2], picture.width);
  const bool is_deep = picture.sample_bytes == 2;
  return finish(picture.channels, is_deep ? UINT16_MAX : UINT8_MAX, look, [&](float* result) {
    (is_deep ? resample_picture<uint16_t> : resample_picture<uint8_t>)(picture, rows, columns,
                                                                       result);
  });
}

Tensor render_file(const std::string& path, const Preprocessing& look,
                   const Augmentation& changes) {
  const Bytes file = read_picture_file(path);
  const PictureSize full = inspect_picture(path, file.view);
  const Window window =
      choose_window(full.height, full.width, {look.shape[1], look.shape[2]}, look.crop, changes);
  // The decoder's own shrinking is coarse, so it leaves the last factor of two to `render`.
  const double spare =
      std::min(window.rows.length / look.shape[1], window.columns.length / look.shape[2]) / 2;
  const Picture picture =
      decode_picture(path, file.view, {.shrink = spare, .ignore_alpha = look.ignore_alpha});
  return render(picture,
                {scaled(window.rows, static_cast<double>(picture.height) / full.height),
                 scaled(window.columns, static_cast<double>(picture.width) / full.width)},
                look);
}

Tensor render_mask(const Tensor& mask, const Window& window, const Shape& size) {
  const int64_t height = mask.size(-2), width = mask.size(-1), bytes = size_of(mask.dtype());
  Shape shape = mask.shape();
  shape[shape.rank() - 2] = size[0];
  shape[shape.rank() - 1] = size[1];
  std::vector<int64_t> columns(size[1]);
  for (int64_t x = 0; x < size[1]; ++x) columns[x] = centre_of(window.columns, x, size[1], width);
  const HostBytes source(mask);
  return host_tensor(mask.dtype(), shape, [&](std::span<std::byte> result) {
    std::byte* to = result.data();
    for (int64_t line = 0; line < shape.elements() / size[1]; ++line) {
      const auto y = static_cast<int64_t>(centre_of(window.rows, line % size[0], size[0], height));
      const std::byte* row = source.bytes().data() + (line / size[0] * height + y) * width * bytes;
      for (const int64_t x : columns) to = std::copy_n(row + x * bytes, bytes, to);
    }
  });
}

}  // namespace ferry
