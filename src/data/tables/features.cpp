#include "data/tables/features.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/format.hpp"
#include "data/inputs/inputs.hpp"
#include "io/bytes.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

/// In days: the Gregorian year, the week and the day.
constexpr double periods[] = {365.2425, 7, 1};

int64_t period_count(const ColumnEncoding& encoding) { return encoding.has_time ? 3 : 2; }

/// `features` starts as zeros. Those that are to get their mean become NaN.
void encode(double value, const ColumnEncoding& encoding, std::span<double> features) {
  if (encoding.marks_missing) features.back() = std::isnan(value) ? 1 : 0;
  if (encoding.kind == ColumnKind::category) {
    if (value >= 0) features[static_cast<size_t>(value)] = 1;
    return;
  }
  features[0] = value;
  if (encoding.kind != ColumnKind::date) return;
  for (int64_t i = 0; i < period_count(encoding); ++i) {
    const double turns = value / seconds_per_day / periods[i];
    const double angle = 2 * std::numbers::pi * (turns - std::floor(turns));
    features[1 + 2 * i] = std::sin(angle);
    features[2 + 2 * i] = std::cos(angle);
  }
}

void check_value(double value, const ColumnEncoding& encoding, const std::string& column) {
  if (encoding.kind != ColumnKind::category || std::isnan(value)) return;
  const auto count = std::ssize(encoding.categories);
  if (value >= unseen_category && value < count && value == std::floor(value)) return;
  throw ShapeError(fmt::format(
      "Column {} holds categories: expected an index below {}, -1 for another or NaN, found {}.",
      excerpt(column), count, value));
}

}  // namespace

int64_t feature_count(const ColumnEncoding& encoding) {
  const int64_t values = encoding.kind == ColumnKind::category ? std::ssize(encoding.categories)
                         : encoding.kind == ColumnKind::date   ? 1 + 2 * period_count(encoding)
                                                               : 1;
  return values + (encoding.marks_missing ? 1 : 0);
}

const ColumnEncoding& encoding_of(const Preprocessing& preprocessing, size_t column) {
  static const ColumnEncoding number;
  return preprocessing.encodings.empty() ? number : preprocessing.encodings[column];
}

Shape given_shape(const Preprocessing& preprocessing) {
  return preprocessing.kind == InputKind::table ? Shape{preprocessing.columns.size()}
                                                : preprocessing.shape;
}

std::vector<double> column_offsets(const Preprocessing& preprocessing) {
  constexpr double far = 1e4;
  std::vector<double> means;
  if (preprocessing.kind != InputKind::table || preprocessing.mean.empty()) return means;
  for (size_t column = 0, feature = 0; column < preprocessing.columns.size(); ++column) {
    const double mean = preprocessing.mean[feature];
    means.push_back(std::abs(mean) > far * preprocessing.deviation[feature] ? mean : 0);
    feature += feature_count(encoding_of(preprocessing, column));
  }
  return means;
}

Tensor table_features(const Tensor& rows, const Preprocessing& preprocessing) {
  check_feature_counts(preprocessing);
  // A table's numbers may differ only in digits that a float does not have.
  const std::vector<double> values = rows.to_vector<double>();
  const size_t columns = preprocessing.columns.size();
  const std::vector<double>&mean = preprocessing.mean, &deviation = preprocessing.deviation;
  const double white = preprocessing.from_bytes ? UINT8_MAX : 1;
  std::vector<double> features(preprocessing.shape[0]);
  const Shape shape = {rows.size(0), preprocessing.shape[0]};
  return host_tensor(DType::f32, shape, [&](std::span<std::byte> bytes) {
    auto* to = reinterpret_cast<float*>(bytes.data());
    for (size_t start = 0; start < values.size(); start += columns) {
      std::ranges::fill(features, 0);
      std::span rest(features);
      for (size_t column = 0; column < columns; ++column) {
        const ColumnEncoding& encoding = encoding_of(preprocessing, column);
        const auto count = static_cast<size_t>(feature_count(encoding));
        check_value(values[start + column], encoding, preprocessing.columns[column]);
        encode(values[start + column], encoding, rest.first(count));
        rest = rest.subspan(count);
      }
      for (size_t i = 0; i < features.size(); ++i) {
        // Without a mean there is nothing to fill a gap with, and it stays NaN.
        *to++ = mean.empty()              ? features[i] / white
                : std::isnan(features[i]) ? 0
                                          : (features[i] / white - mean[i]) / deviation[i];
      }
    }
  });
}

}  // namespace ferry
