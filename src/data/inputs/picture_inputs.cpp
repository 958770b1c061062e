#include <algorithm>

#include "base/format.hpp"
#include "data/inputs/inputs.hpp"
#include "data/inputs/pixel_scale.hpp"
#include "data/rendering.hpp"

namespace ferry {
namespace {

constexpr int64_t most_inspected = 1024;
constexpr int64_t longest_default_side = 224;

class PictureInputs final : public Inputs {
 public:
  explicit PictureInputs(std::vector<std::string> paths)
      : paths_(std::make_shared<const std::vector<std::string>>(std::move(paths))) {}

  std::vector<std::string> picture_files() const override { return *paths_; }

  Preprocessing describe(const Indices& training, const DataOptions& options) const override {
    const std::vector<PictureSize> sizes = some_sizes(training);
    const int channels = std::ranges::max(sizes, {}, &PictureSize::channels).channels;
    const Shape size = usual_size(sizes);
    Preprocessing preprocessing = describe_images({channels, size[0], size[1]}, options);
    preprocessing.resizes = true;
    preprocessing.from_bytes = true;
    return preprocessing;
  }

  detail::Samples prepared(const Preprocessing& preprocessing,
                           const Augmentation& changes) const override {
    if (preprocessing.kind != InputKind::images ||
        !can_convert_channels(1, preprocessing.shape[0])) {
      throw FileError(fmt::format(
          "{} is a picture, but the inputs are {} of shape {}.", paths_->front(),
          preprocessing.kind == InputKind::table ? "rows" : "arrays", preprocessing.shape));
    }
    warn_of_scaled_bytes(preprocessing);
    const auto one = [paths = paths_, preprocessing, changes](int64_t index) {
      return Batch{render_file((*paths)[index], preprocessing, changes)};
    };
    return {.count = std::ssize(*paths_),
            .one = one,
            .name = [paths = paths_](int64_t index) { return (*paths)[index]; },
            .work = detail::Work::decoding};
  }

  Fingerprints fingerprints(const Preprocessing& /*preprocessing*/) const override {
    return picture_fingerprints(*paths_);
  }

 private:
  /// A broken picture is left to the error that names them all.
  std::vector<PictureSize> some_sizes(const Indices& training) const {
    std::vector<PictureSize> sizes;
    for (const int64_t index : spread(std::ssize(training), most_inspected)) {
      const std::string& path = (*paths_)[training[index]];
      try {
        sizes.push_back(inspect_picture(path, map_file(path).view));
      } catch (const FileError&) {
        if (sizes.empty()) throw;
      }
    }
    return sizes;
  }

  /// The size that all have, or else a square of the median shorter side; shrunk if it is large.
  static Shape usual_size(const std::vector<PictureSize>& sizes) {
    int64_t height = sizes[0].height, width = sizes[0].width;
    const auto differs = [&](const PictureSize& s) {
      return s.height != height || s.width != width;
    };
    if (std::ranges::any_of(sizes, differs)) {
      std::vector<int64_t> sides;
      sides.reserve(sizes.size());
      for (const PictureSize& size : sizes) sides.push_back(std::min(size.height, size.width));
      std::ranges::sort(sides);
      height = width = sides[sides.size() / 2];
    }
    const int64_t longest = std::max({height, width, longest_default_side});
    const auto shrunk = [&](int64_t side) {
      return std::max<int64_t>(side * longest_default_side / longest, 1);
    };
    return {shrunk(height), shrunk(width)};
  }

  std::shared_ptr<const std::vector<std::string>> paths_;
};

}  // namespace

std::unique_ptr<Inputs> picture_inputs(std::vector<std::string> paths) {
  return std::make_unique<PictureInputs>(std::move(paths));
}

}  // namespace ferry
