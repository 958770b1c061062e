#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/format.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

// Of a tensor with more elements than this, each long axis shows only its ends.
constexpr int64_t most_shown = 1000;
constexpr int64_t shown_at_each_end = 3;

std::vector<std::string> texts_of(const Tensor& x) {
  std::vector<std::string> texts;
  if (!is_floating(x.dtype())) {
    for (const int64_t value : x.to_vector<int64_t>()) {
      texts.push_back(x.dtype() == DType::boolean ? fmt::to_string(value != 0)
                                                  : fmt::to_string(value));
    }
    return texts;
  }
  for (const double value : x.to_vector<double>()) {
    texts.push_back(std::isnan(value) ? "nan" : fmt::format("{:.5g}", value));
  }
  return texts;
}

class Printer {
 public:
  explicit Printer(const Tensor& x) : whole_(x.shape()) {
    Tensor shown = stop_gradient(x).to(Device());
    for (int axis = 0; axis < x.rank() && x.elements() > most_shown; ++axis) {
      if (x.size(axis) <= 2 * shown_at_each_end) continue;
      shown = concatenate(
          {slice(shown, axis, {0, shown_at_each_end}), slice(shown, axis, {-shown_at_each_end})},
          axis);
    }
    shown_ = shown.shape();
    texts_ = texts_of(shown);
    for (const std::string& text : texts_) width_ = std::max(width_, text.size());
  }

  std::string print(int axis = 0) {
    if (axis == shown_.rank()) return fmt::format("{:>{}}", texts_[next_++], width_);
    const int inner_axes = shown_.rank() - axis - 1;
    const std::string separator =
        inner_axes == 0 ? ", " : "," + std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    std::string text = "[";
    for (int64_t index = 0; index < shown_[axis]; ++index) {
      if (index > 0) text += separator;
      if (index == shown_at_each_end && shown_[axis] != whole_[axis]) text += "..." + separator;
      text += print(axis + 1);
    }
    return text + "]";
  }

 private:
  Shape whole_, shown_;
  std::vector<std::string> texts_;
  size_t width_ = 0;
  size_t next_ = 0;
};

}  // namespace

std::string to_string(const Tensor& x) {
  if (!x.has_value()) return "no tensor";
  const std::string title = fmt::format("{} {} on {}", x.dtype(), x.shape(), x.device().name());
  if (Internals::data(x).is_traced()) return title + ", being traced";
  return x.elements() == 0 ? title : title + "\n" + Printer(x).print();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }

}  // namespace ferry
