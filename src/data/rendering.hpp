#pragma once

// From stored pixels to a network's input: crop, flip, resize and normalise, in one pass.

#include <vector>

#include "ferry/data_files.hpp"
#include "io/images/picture.hpp"

namespace ferry {

/// A stretch of one axis, in pixels. Where it passes the picture's edge, the edge is repeated.
struct Span {
  double start, length;
  bool is_reversed = false;
};

struct Window {
  Span rows, columns;
};

/// The part of a picture that becomes `size`, [height, width]: the middle, as `crop` describes it,
/// with the changes drawn from the CPU's random numbers.
Window choose_window(int64_t height, int64_t width, const Shape& size, double crop,
                     const Augmentation& changes);
bool changes_nothing(const Augmentation& changes);
/// Throws unless these can be given to `choose_window`. `size` may be {}.
void check_window_options(const char* caller, const Shape& size, double crop,
                          const Augmentation& changes);

/// Can pictures of `from` channels be given `to`? Grey and colour convert, and alpha is flattened.
bool can_convert_channels(int64_t from, int64_t to);

/// f32 of the preprocessing's shape and normalisation. Shrinking averages, as Pillow's bilinear
/// filter does. `image` is [channels, height, width], in which white is `white`.
Tensor render(const Tensor& image, float white, const Window& window, const Preprocessing& look);
Tensor render(const Picture& picture, const Window& window, const Preprocessing& look);
/// A picture file's window, decoded no larger than it has to be.
Tensor render_file(const std::string& path, const Preprocessing& look, const Augmentation& changes);

/// The nearest values of `mask`, [..., height, width], in its own dtype.
Tensor render_mask(const Tensor& mask, const Window& window, const Shape& size);

}  // namespace ferry
