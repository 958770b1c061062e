// The boxes are read on the host: how many there are, and how large, decides the sizes.

#include <algorithm>
#include <cmath>

#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

/// In f32, as runtimes have it, since an overlap may be just at the threshold.
struct Box {
  Box(const float* numbers, bool is_centred) {
    for (const int axis : {0, 1}) {
      const float a = numbers[axis], b = numbers[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  bool overlaps(const Box& other, float threshold) const {
    float shared = 1;
    for (const int axis : {0, 1}) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      if (side <= 0) return false;
      shared *= side;
    }
    return shared / (area() + other.area() - shared) > threshold;
  }

  float low[2], high[2];
};

Lowering prepare_suppression(Attributes& attributes) {
  return [is_centred = attributes.flag("center_point_box")](const Call& call) {
    const Shape& shape = call.shape(1);
    expect(shape.rank() == 3 && call.shape(0) == Shape{shape[0], shape[2], 4},
           "boxes [batch, count, 4] and scores [batch, classes, count], found {} and {}",
           call.shape(0), shape);
    const auto setting = [&](size_t i, double otherwise) {
      return call.has(i) && call.shape(i).elements() > 0 ? call.real(i) : otherwise;
    };
    const double most = setting(2, 0), threshold = setting(3, 0), least = setting(4, NAN);
    expect(threshold >= 0 && threshold <= 1, "an iou_threshold from 0 to 1, found {}", threshold);
    const std::vector<float> boxes = call.on_host(0).to_vector<float>();
    const std::vector<float> all_scores = call.on_host(1).to_vector<float>();
    const int64_t count = shape[2];
    Integers chosen;
    for (int64_t row = 0; count > 0 && row < shape[0] * shape[1]; ++row) {
      const float* scores = &all_scores[row * count];
      Integers order;
      for (int64_t i = 0; i < count; ++i) {
        if (!std::isnan(scores[i]) && !(scores[i] <= least)) order.push_back(i);
      }
      std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
      std::vector<Box> kept;
      for (auto next = order.begin();
           next != order.end() && static_cast<double>(kept.size()) < most; ++next) {
        const Box box(&boxes[(row / shape[1] * count + *next) * 4], is_centred);
        const auto hides = [&](const Box& better) {
          return box.overlaps(better, static_cast<float>(threshold));
        };
        if (std::ranges::any_of(kept, hides)) continue;
        kept.push_back(box);
        chosen.insert(chosen.end(), {row / shape[1], row % shape[1], *next});
      }
    }
    return Tensor(chosen, {chosen.size() / 3, 3});
  };
}

/// Each bin's samples are read as rows of channels, some regions at a time.
class RoiAlign {
 public:
  explicit RoiAlign(Attributes& attributes)
      : takes_maximum_(attributes.choice("mode", {"avg", "max"}) == "max"),
        shift_(attributes.opset() >= 16 &&
                       attributes.choice("coordinate_transformation_mode",
                                         {"half_pixel", "output_half_pixel"}) == "half_pixel"
                   ? 0.5F
                   : 0),
        scale_(static_cast<float>(attributes.real("spatial_scale", 1))),
        ratio_(attributes.integer("sampling_ratio", 0)) {
    for (const char* name : {"output_height", "output_width"})
      bins_.push_back(attributes.has(name) ? attributes.count(name) : 1);
  }

  Results operator()(const Call& call) const {
    const Shape &shape = call.shape(0), &boxes = call.shape(1);
    expect(shape.rank() == 4 && shape.elements() > 0 && boxes.rank() == 2 && boxes[1] == 4 &&
               call.shape(2) == Shape{boxes[0]},
           "pictures, regions [count, 4] and an index for each, found shapes {}, {} and {}", shape,
           boxes, call.shape(2));
    const std::vector<float> corners = call.on_host(1).to_vector<float>();
    const Integers pictures = call.on_host(2).to_vector<int64_t>();
    std::vector<Region> regions;
    for (const int64_t picture : pictures) {
      expect(picture >= 0 && picture < shape[0], "a batch index below {}, found {}", shape[0],
             picture);
      const float* box = &corners[4 * regions.size()];
      regions.push_back({picture, {side(box[1], box[3], 0), side(box[0], box[2], 1)}});
      expect(static_cast<double>(regions.back().taps()) * bins_[0] * bins_[1] <= most_taps,
             "at most {} samples in a region, found {} by {} in each bin", most_taps / 4,
             regions.back().sides[0].samples, regions.back().sides[1].samples);
    }
    const Tensor pixels =
        reshape(permute(call[0], {0, 2, 3, 1}), {shape[0] * shape[2] * shape[3], shape[1]});
    std::vector<Tensor> parts = {filled(pixels, {0, bins_[0], bins_[1], shape[1]}, 0)};
    for (std::span<const Region> rest = regions; !rest.empty();) {
      int64_t count = 1, taps = rest[0].taps();
      for (; count < std::ssize(rest); ++count) {
        const int64_t more = std::max(taps, rest[count].taps());
        if (static_cast<double>(more) * (count + 1) * bins_.elements() * shape[1] >
            elements_at_once)
          break;
        taps = more;
      }
      parts.push_back(pooled(call, pixels, rest.first(count), taps));
      rest = rest.subspan(count);
    }
    return permute(concatenate(parts), {0, 3, 1, 2});
  }

 private:
  static constexpr int64_t most_taps = 1 << 26;
  static constexpr double elements_at_once = 1 << 22;

  struct Side {
    float start, bin;
    int64_t samples;  ///< In each bin.
  };
  struct Region {
    int64_t picture;
    Side sides[2];

    int64_t taps() const { return std::max<int64_t>(4 * sides[0].samples * sides[1].samples, 1); }
  };
  struct Tap {
    int64_t pixel;
    float weight;
  };

  Side side(float from, float to, int axis) const {
    const float start = from * scale_ - shift_, length = to * scale_ - shift_ - start;
    const float bin =
        (shift_ == 0 ? std::max(length, 1.F) : length) / static_cast<float>(bins_[axis]);
    const double samples = ratio_ > 0 ? static_cast<double>(ratio_) : std::ceil(bin);
    expect(std::isfinite(bin) && samples <= most_taps,
           "a region of a sensible size, found {} to {}", from, to);
    return {start, bin, static_cast<int64_t>(std::max(samples, 0.0))};
  }

  /// Two for each sample. One that lies more than a pixel outside has no weight.
  static std::vector<Tap> taps_along(const Side& side, int64_t bin, int64_t size) {
    std::vector<Tap> taps;
    for (int64_t sample = 0; sample < side.samples; ++sample) {
      const float place = side.start + bin * side.bin + (sample + 0.5F) * side.bin / side.samples;
      const float counts = place >= -1 && place <= size ? 1 : 0;
      const float inside = std::clamp<float>(place, 0, size - 1);
      const int64_t below = std::min(static_cast<int64_t>(inside), size - 1);
      taps.push_back({below, counts * (1 - (inside - below))});
      taps.push_back({std::min(below + 1, size - 1), counts * (inside - below)});
    }
    return taps;
  }

  /// [regions, height, width, channels]
  Tensor pooled(const Call& call, const Tensor& pixels, std::span<const Region> regions,
                int64_t taps) const {
    const int64_t height = call.shape(0)[2], width = call.shape(0)[3];
    Integers indices;
    std::vector<float> weights;
    for (const auto& [picture, sides] : regions) {
      const float share = takes_maximum_ ? 1 : 1.F / (sides[0].samples * sides[1].samples);
      for (int64_t bin = 0; bin < bins_.elements(); ++bin) {
        const size_t first = indices.size();
        const std::vector<Tap> across = taps_along(sides[1], bin % bins_[1], width);
        for (const Tap& y : taps_along(sides[0], bin / bins_[1], height)) {
          for (const Tap& x : across) {
            indices.push_back((picture * height + y.pixel) * width + x.pixel);
            weights.push_back(y.weight * x.weight * share);
          }
        }
        // A tap that comes again changes no maximum.
        const bool repeats = takes_maximum_ && indices.size() > first;
        indices.resize(first + taps, repeats ? indices.back() : 0);
        weights.resize(first + taps, repeats ? weights.back() : 0);
      }
    }
    const Shape shape = {std::ssize(regions), bins_[0], bins_[1], taps};
    const Tensor factors = call.placed(Tensor(weights, joined(shape, {1})));
    const Tensor terms =
        where(factors == 0, 0, gather(pixels, call.placed(Tensor(indices, shape))) * factors);
    return takes_maximum_ ? max(terms, {.axis = 3}) : sum(terms, {.axis = 3});
  }

  bool takes_maximum_;
  float shift_, scale_;
  int64_t ratio_;
  Shape bins_;
};

Lowering prepare_roi_align(Attributes& attributes) { return RoiAlign(attributes); }

}  // namespace

Operators detection_operators() {
  return {
      {"NonMaxSuppression", 10, "hhHHH", prepare_suppression},
      {"RoiAlign", 10, "xhh", prepare_roi_align},
  };
}

}  // namespace ferry::onnx
