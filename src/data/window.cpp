#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "data/rendering.hpp"
#include "ferry/random.hpp"

namespace ferry {

bool changes_nothing(const Augmentation& changes) {
  return changes.min_area == 1 && changes.shift == 0 && !changes.flip;
}

void check_window_options(const char* caller, const Shape& size, double crop,
                          const Augmentation& changes) {
  constexpr int64_t longest_side = 16384;
  const auto fits = [](int64_t side) { return side >= 1 && side <= longest_side; };
  if (size.rank() != 0 && (size.rank() != 2 || !fits(size[0]) || !fits(size[1]))) {
    throw Error(
        fmt::format("{}: expected a size [height, width] with sides from 1 to {}, found {}.",
                    caller, longest_side, size));
  }
  const auto require = [&](bool holds, const char* what, double found) {
    if (!holds) throw Error(fmt::format("{}: expected {}, found {}.", caller, what, found));
  };
  require(crop > 0 && crop <= 1, "a crop above 0 and at most 1", crop);
  require(changes.min_area > 0 && changes.min_area <= 1, "a min_area above 0 and at most 1",
          changes.min_area);
  require(changes.shift >= 0 && changes.shift <= 1, "a shift from 0 to 1", changes.shift);
}

Window choose_window(int64_t height, int64_t width, const Shape& size, double crop,
                     const Augmentation& changes) {
  const auto full_height = static_cast<double>(height), full_width = static_cast<double>(width);
  const double scale = crop * std::min(full_height / size[0], full_width / size[1]);
  Window window = {{(full_height - scale * size[0]) / 2, scale * size[0]},
                   {(full_width - scale * size[1]) / 2, scale * size[1]}};
  if (changes_nothing(changes)) return window;

  const std::vector<double> draws = rand({7}, DType::f64).to_vector<double>();
  auto next = draws.begin();
  const auto between = [&](double low, double high) { return std::lerp(low, high, *next++); };
  if (changes.min_area < 1) {
    const double area = between(changes.min_area, 1) * full_height * full_width;
    constexpr double most_stretch = 4.0 / 3;
    const double aspect = std::pow(most_stretch, between(-1, 1)) * size[1] / size[0];
    const double rows = std::min(std::sqrt(area / aspect), full_height);
    const double columns = std::min(std::sqrt(area * aspect), full_width);
    window = {{between(0, full_height - rows), rows}, {between(0, full_width - columns), columns}};
  }
  // By whole pixels, which keeps a small picture sharp.
  for (Span* span : {&window.rows, &window.columns}) {
    const double most = std::round(changes.shift * span->length);
    span->start += std::floor(between(-most, most + 1));
  }
  window.columns.is_reversed = changes.flip && between(0, 1) < 0.5;
  return window;
}

}  // namespace ferry
