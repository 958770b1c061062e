#include "train/report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ferry::runs {
namespace {

constexpr double width = 480, height = 290;
constexpr double left = 58, right = width - 22, top = 10, bottom = height - 42;
/// A line with more points than this is clearer without a dot on each.
constexpr size_t most_marked_points = 40;

/// Maps values to pixels, between round numbers that enclose them.
class Axis {
 public:
  Axis(const Chart& chart, std::vector<double> Series::*values, bool whole, double from, double to)
      : from_(from), to_(to) {
    double least = INFINITY, greatest = -INFINITY;
    for (const Series& series : chart.series) {
      for (const double value : series.*values) {
        if (!std::isfinite(value)) continue;
        least = std::min(least, value);
        greatest = std::max(greatest, value);
      }
    }
    if (least > greatest) least = greatest = 0;
    const double span = greatest - least, size = std::max(std::abs(least), std::abs(greatest));
    const bool is_flat = span <= 1e-5 * size;
    step_ = round_step(is_flat ? (size > 0 ? size / 20 : 1) : span / 6);
    if (whole) step_ = std::max(step_, 1.0);
    first_ = std::floor(least / step_);
    last_ = std::ceil(greatest / step_);
    if (first_ == last_) --first_;
  }

  double pixel(double value) const {
    return from_ + (to_ - from_) * (value / step_ - first_) / static_cast<double>(last_ - first_);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int64_t tick = first_; tick <= last_; ++tick) values.push_back(tick * step_);
    return values;
  }

 private:
  /// 1, 2 or 5 times a power of ten.
  static double round_step(double at_least) {
    const double power = std::pow(10, std::floor(std::log10(at_least)));
    for (const double factor : {1, 2, 5}) {
      if (factor * power >= at_least) return factor * power;
    }
    return 10 * power;
  }

  double from_, to_, step_;
  int64_t first_, last_;  ///< In steps.
};

std::string grid(const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += fmt::format(R"(<path class="rule" d="M{0} {1:.1f}H{2}"/>)"
                       R"(<text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:.7g}</text>)",
                       left, y.pixel(tick), right, left - 8, tick);
  }
  for (const double tick : x.ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:.7g}</text>)",
                       x.pixel(tick), bottom + 18, tick);
  }
  return svg;
}

std::string marks(const Series& series, const Axis& x, const Axis& y) {
  const bool is_line = series.style == Series::Style::line;
  std::string points, dots;
  for (size_t i = 0; i < series.x.size(); ++i) {
    if (!std::isfinite(series.x[i]) || !std::isfinite(series.y[i])) continue;
    const double across = x.pixel(series.x[i]), down = y.pixel(series.y[i]);
    if (is_line) points += fmt::format("{:.1f},{:.1f} ", across, down);
    if (is_line && series.x.size() > most_marked_points) continue;
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{:.6g}: {:.4g}</title></circle>)", across,
        down, series.x[i], series.y[i]);
  }
  return fmt::format(R"(<g class="c{} {}"><polyline points="{}"/>{}</g>)", series.colour,
                     is_line ? "line" : "dots", points, dots);
}

}  // namespace

std::string to_html(const Chart& chart) {
  const Axis x(chart, &Series::x, chart.whole_x, left, right);
  const Axis y(chart, &Series::y, false, bottom, top);
  std::string legend, svg = grid(x, y);
  for (const Series& series : chart.series) {
    legend += fmt::format(R"(<span class="key c{}">{}</span>)", series.colour, series.name);
    svg += marks(series, x, y);
  }
  return fmt::format(R"(<figure class="chart"><figcaption><b>{0}</b>{1}</figcaption>)"
                     R"(<svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4})"
                     R"(<text x="{5}" y="{6}" text-anchor="middle">{7}</text></svg></figure>)"
                     "\n",
                     chart.title, legend, width, height, svg, (left + right) / 2, height - 4,
                     chart.x_name);
}

}  // namespace ferry::runs
