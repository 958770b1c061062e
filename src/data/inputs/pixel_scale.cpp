#include "data/inputs/pixel_scale.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

/// Resizing an image may overshoot its range a little: to twice its top, and an eighth of that
/// below 0. Standardised images reach further down.
constexpr double overshot = 2, undershot = 0.125;

Tensor is_no_byte(const Tensor& values) {
  static const Pointwise test(
      [](const Tensor& x) { return (x < 0) | (x > UINT8_MAX) | (x != floor(x)); });
  return test(values.to(DType::f32));
}

bool ran_from_0_to_1(const std::vector<double>& range) {
  return !range.empty() && range[1] <= overshot && range[0] >= -undershot * overshot;
}

FileError other_scale(const std::string& what, const std::vector<double>& range) {
  return FileError(fmt::format(
      "{} from 0 to 255, but the training images ran from {:.3g} to {:.3g}, and how they were "
      "scaled is not known. Give these as an array of floats that is scaled in the same way.",
      what, range[0], range[1]));
}

/// Judges samples that are not u8. Most need only their largest value, so the rest is found late.
class ScaleJudge {
 public:
  ScaleJudge(const std::string& source, const Tensor& samples, const Preprocessing& preprocessing)
      : source_(source),
        rows_(reshape(samples, {samples.size(0), samples.elements() / samples.size(0)})),
        preprocessing_(preprocessing),
        largest_(max(rows_, {.axis = 1}).to_vector<double>()) {}

  bool is_to_be_scaled(size_t sample) {
    return preprocessing_.from_bytes ? is_on_byte_scale(sample) : are_unexpected_bytes(sample);
  }

 private:
  bool is_on_byte_scale(size_t sample) {
    const double largest = largest_[sample];
    if (largest <= overshot) {
      // An image of 0 and 1 is black and white, unless bytes came in such an array in training too.
      const bool may_be_bytes = largest > 1 || preprocessing_.kind != InputKind::images ||
                                !preprocessing_.value_range.empty() || preprocessing_.is_binary;
      return may_be_bytes && holds_bytes(sample);
    }
    return fits_byte_scale(sample, "held bytes");
  }

  /// For a sample that is not from 0 to 1. Throws if it is on a third scale.
  bool fits_byte_scale(size_t sample, const char* training) {
    if (least_.empty()) least_ = min(rows_, {.axis = 1}).to_vector<double>();
    const double least = least_[sample], largest = largest_[sample];
    // A value that is not finite gets an error of its own.
    if (!std::isfinite(largest - least)) return false;
    if (least >= -undershot * largest && !reaches_above(sample, overshot * UINT8_MAX)) return true;
    throw FileError(
        fmt::format("{} has a sample from {:.3g} to {:.3g}, but the training set {}. Give "
                    "values from 0 to 255, or from 0 to 1.",
                    source_, least, largest, training));
  }

  /// With more than a few hot pixels, which the training set's own images may have.
  bool reaches_above(size_t sample, double limit) const {
    constexpr double few = 1.0 / 64;
    return largest_[sample] > limit &&
           sum(select(rows_, 0, sample) > limit).item<double>() > few * rows_.size(1);
  }

  bool are_unexpected_bytes(size_t sample) {
    constexpr double far_beyond = 8;
    const std::vector<double>& range = preprocessing_.value_range;
    const bool is_known_otherwise = !range.empty() && !ran_from_0_to_1(range);
    const double plausible = is_known_otherwise ? far_beyond * std::max(range[1], 1.0) : overshot;
    if (largest_[sample] <= plausible) return false;
    if (!holds_bytes(sample)) {
      return ran_from_0_to_1(range) && reaches_above(sample, far_beyond) &&
             fits_byte_scale(sample, "ran from 0 to 1");
    }
    if (is_known_otherwise) throw other_scale(source_ + " holds whole numbers", range);
    if (!range.empty()) return true;
    core::warn_once(source_ +
                    " holds whole numbers from 0 to 255, which are left as they are, as the "
                    "training images were. If those ran from 0 to 1, divide these by 255.");
    return false;
  }

  bool holds_bytes(size_t sample) {
    if (has_others_.empty()) has_others_ = max(is_no_byte(rows_), {.axis = 1}).to_vector<double>();
    return has_others_[sample] == 0;
  }

  const std::string& source_;
  Tensor rows_;
  const Preprocessing& preprocessing_;
  std::vector<double> largest_, least_, has_others_;
};

}  // namespace

bool looks_like_bytes(const Tensor& values) {
  return values.elements() > 0 && max(values).item<float>() > 1 &&
         !max(is_no_byte(values)).item<bool>();
}

bool looks_binary(const Tensor& values) {
  return values.elements() > 0 && max(values).item<float>() == 1 &&
         !max(is_no_byte(values)).item<bool>();
}

std::vector<double> range_of(const Tensor& values) {
  std::vector<double> finite = values.to_vector<double>();
  std::erase_if(finite, [](double value) { return !std::isfinite(value); });
  if (finite.empty()) return {};
  const auto [least, greatest] = std::ranges::minmax(finite);
  return {least, greatest};
}

std::vector<float> whites_of(const std::string& source, const Tensor& samples,
                             const Preprocessing& preprocessing) {
  std::vector<float> whites(samples.size(0), 1);
  if (whites.empty() || (preprocessing.kind != InputKind::images && !preprocessing.from_bytes))
    return whites;
  if (samples.dtype() == DType::u8) {
    warn_of_scaled_bytes(preprocessing);
    std::ranges::fill(whites, UINT8_MAX);
    if (preprocessing.is_binary && !preprocessing.from_bytes) {
      const auto largest =
          max(reshape(samples, {samples.size(0), -1}), {.axis = 1}).to_vector<double>();
      for (size_t i = 0; i < whites.size(); ++i) whites[i] = largest[i] > 1 ? UINT8_MAX : 1;
    }
    return whites;
  }
  ScaleJudge judge(source, samples, preprocessing);
  for (size_t i = 0; i < whites.size(); ++i) {
    if (judge.is_to_be_scaled(i)) whites[i] = UINT8_MAX;
  }
  return whites;
}

void warn_of_scaled_bytes(const Preprocessing& preprocessing) {
  const std::vector<double>& range = preprocessing.value_range;
  if (preprocessing.from_bytes || ran_from_0_to_1(range)) return;
  if (!range.empty()) throw other_scale("Pictures and u8 images run", range);
  core::warn_once(
      "pictures and u8 images are scaled to 0 to 1, but the training images were left as they "
      "were. Unless those ran from 0 to 1 too, give these as floats on their scale.");
}

}  // namespace ferry
