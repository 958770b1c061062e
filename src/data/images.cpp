#include "ferry/images.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "data/dataset_internals.hpp"
#include "data/rendering.hpp"
#include "ferry/views.hpp"
#include "io/arrays/stored_array.hpp"

namespace ferry {
namespace {

Batch augmented(const Batch& sample, const Augmentation& changes, const AugmentOptions& options) {
  const Tensor& x = sample.x;
  if (x.rank() != 3 || x.elements() == 0) {
    throw ShapeError(
        fmt::format("augment: expected an image [channels, height, width], found {}.", x.shape()));
  }
  const Shape own_size = {x.size(1), x.size(2)};
  const Shape& size = options.size.rank() == 0 ? own_size : options.size;
  const Window window = choose_window(own_size[0], own_size[1], size, 1, changes);
  const Tensor image = render(x, 1, window, {.shape = {x.size(0), size[0], size[1]}});
  if (!options.mask) return {image, sample.y};

  const Tensor& y = sample.y;
  if (!y.has_value() || y.rank() < 2 || Shape{y.size(-2), y.size(-1)} != own_size) {
    throw ShapeError(fmt::format("augment: expected a mask of its image's size, {}, found {}.",
                                 own_size, y.has_value() ? to_string(y.shape()) : "none"));
  }
  return {image, render_mask(y, window, size)};
}

}  // namespace

Tensor read_image(const std::string& path, const ReadImageOptions& options) {
  check_window_options("read_image", options.size, 1, {});
  if (options.channels != 1 && options.channels != 3) {
    throw Error(fmt::format("read_image: expected 1 or 3 channels, found {}.", options.channels));
  }
  if (options.size.rank() != 0) {
    return render_file(path,
                       {.shape = {options.channels, options.size[0], options.size[1]},
                        .ignore_alpha = options.ignore_alpha},
                       {});
  }
  const Picture picture =
      decode_picture(path, read_picture_file(path).view, {.ignore_alpha = options.ignore_alpha});
  const Shape size = {picture.height, picture.width};
  return render(picture, choose_window(size[0], size[1], size, 1, {}),
                {.shape = {options.channels, size[0], size[1]}});
}

Tensor read_mask(const std::string& path) {
  const Picture mask = decode_picture(path, read_picture_file(path).view, {.as_labels = true});
  const StoredArray labels = {
      path, {'u', mask.sample_bytes}, {mask.height, mask.width}, false, mask.pixels};
  return labels.tensor().to(DType::i64);
}

std::string encode_png(const Tensor& image) {
  if (image.rank() != 3 || (image.size(0) != 1 && image.size(0) != 3) || image.elements() == 0) {
    throw ShapeError(
        fmt::format("encode_png: expected [1 or 3, height, width], found {}.", image.shape()));
  }
  std::string pixels;
  for (const float value : permute(image, {1, 2, 0}).to_vector<float>()) {
    pixels += static_cast<char>(value > 0 ? std::lround(std::min(value, 1.F) * UINT8_MAX) : 0);
  }
  return png_file({{image.size(1), image.size(2), static_cast<int>(image.size(0))}, 1, {pixels}});
}

Dataset augment(const Dataset& data, const Augmentation& changes, const AugmentOptions& options) {
  check_window_options("augment", options.size, 1, changes);
  const detail::Samples& source = DatasetInternals::samples(data);
  return DatasetInternals::make(
      {.count = source.count,
       .one = [=](int64_t index) { return augmented(get_obs(data, index), changes, options); },
       .name = source.name,
       .work = std::max(source.work, detail::Work::decoding)},
      data.classes());
}

}  // namespace ferry
