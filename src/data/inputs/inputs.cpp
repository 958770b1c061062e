#include "data/inputs/inputs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.hpp"
#include "data/rendering.hpp"

namespace ferry {

Preprocessing describe_images(const Shape& own, const DataOptions& options) {
  // Three means are for colour, unless the options say otherwise.
  const int64_t channels = options.channels != 0     ? options.channels
                           : options.mean.size() > 1 ? std::ssize(options.mean)
                                                     : own[0];
  const bool has_size = options.size.rank() != 0;
  const auto for_each_channel = [&](const std::vector<double>& values, double neutral) {
    if (options.mean.empty() && options.deviation.empty()) return values;
    if (values.size() <= 1) return std::vector(channels, values.empty() ? neutral : values[0]);
    if (std::ssize(values) == channels) return values;
    throw Error(
        fmt::format("open_data: expected a mean and a deviation for each of {} channels, found {}.",
                    channels, values.size()));
  };
  return {
      .kind = InputKind::images,
      .shape = {channels, has_size ? options.size[0] : own[1], has_size ? options.size[1] : own[2]},
      .crop = options.crop,
      .resizes = has_size || channels != own[0],
      .mean = for_each_channel(options.mean, 0),
      .deviation = for_each_channel(options.deviation, 1),
      .ignore_alpha = options.ignore_alpha};
}

Indices all_rows(int64_t count) {
  Indices rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

Indices spread(int64_t count, int64_t most) {
  Indices indices(std::min(count, most));
  const double step = static_cast<double>(count) / std::ssize(indices);
  for (size_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<int64_t>(i * step);
  return indices;
}

Moments moments(const std::string& source, std::span<const double> values, int64_t columns,
                const Indices& rows) {
  // Welford's method, under which a constant column has no spread at all.
  std::vector<double> mean(columns), deviation(columns);
  double seen = 0;
  for (const int64_t row : rows) {
    ++seen;
    for (int64_t column = 0; column < columns; ++column) {
      const double value = values[row * columns + column], step = value - mean[column];
      mean[column] += step / seen;
      deviation[column] += step * (value - mean[column]);
    }
  }
  for (double& spread : deviation) {
    if (!std::isfinite(spread))
      throw FileError(source + " holds numbers too large to standardise.");
    spread = spread / seen > 0 ? std::sqrt(spread / seen) : 1;
  }
  return {mean, deviation};
}

}  // namespace ferry
