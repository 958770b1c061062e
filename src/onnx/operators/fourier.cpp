// A short transform is a matrix product. A long one is cut into two shorter ones by Cooley and
// Tukey's method, or, if its length has no small factor, made a convolution by Bluestein's.

#include "onnx/operators/fourier.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "ferry/padding.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

constexpr int64_t longest_direct = 128;

/// exp(-2 pi i turns(row, column) / period), like `like`. Quarter turns are exact, so that a real
/// signal's first and middle bins are real: their phase would otherwise be pi or -pi by chance.
template <class Turns>
Complex roots(const Tensor& like, int64_t rows, int64_t columns, int64_t period,
              const Turns& turns) {
  std::vector<double> real, imaginary;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t phase = turns(i / columns, i % columns) % period;
    const double angle =
        2 * std::numbers::pi * static_cast<double>(phase) / static_cast<double>(period);
    const auto exact = [&](double value) {
      return 4 * phase % period == 0 ? std::round(value) + 0 : value;
    };
    real.push_back(exact(std::cos(angle)));
    imaginary.push_back(exact(-std::sin(angle)));
  }
  const auto table = [&](const std::vector<double>& values) {
    return Tensor(values, {rows, columns}).to(like.dtype()).to(like.device());
  };
  return {table(real), table(imaginary)};
}

template <class F>
Complex each(const Complex& x, const F& f) {
  return {f(x.real), x.imaginary.has_value() ? f(x.imaginary) : Tensor()};
}

template <class Multiply>
Complex multiplied(const Complex& a, const Complex& b, const Multiply& times) {
  if (!a.imaginary.has_value()) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Complex operator*(const Complex& a, const Complex& b) {
  return multiplied(a, b, [](const Tensor& x, const Tensor& y) { return x * y; });
}

Complex conjugate(const Complex& x) { return {x.real, -x.imaginary}; }

Complex whole_transform(const Complex& x) { return fourier_transform(x, x.real.size(-1)); }

/// Of [signals, outer * inner].
Complex by_factors(const Complex& x, int64_t outer, int64_t inner) {
  const int64_t signals = x.real.size(0), n = outer * inner;
  const auto turned = [](const Tensor& part) { return swap_axes(part, 1, 2); };
  const Complex columns = whole_transform(each(x, [&](const Tensor& part) {
    return turned(reshape(part, {signals, outer, inner}));
  }));
  const Complex rows =
      whole_transform(each(columns * roots(x.real, inner, outer, n, std::multiplies()), turned));
  return each(rows, [&](const Tensor& part) { return reshape(turned(part), {signals, n}); });
}

Complex by_convolution(const Complex& x) {
  const int64_t n = x.real.size(1);
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const Complex chirp = roots(x.real, 1, n, 2 * n, [](int64_t, int64_t k) { return k * k; });
  const auto padded = [&](const Tensor& part) {
    return pad_constant(part, {0, length - n}, 0, {1});
  };
  const auto wrapped = [&](const Tensor& part) {
    return concatenate(
        {part, filled(part, {1, length - 2 * n + 1}, 0), flip(slice(part, 1, {1}), 1)}, 1);
  };
  const Complex spectrum =
      whole_transform(each(x * chirp, padded)) * whole_transform(each(conjugate(chirp), wrapped));
  const Complex sums = conjugate(fourier_transform(conjugate(spectrum), n));
  return each(sums * chirp, [&](const Tensor& part) { return part / length; });
}

}  // namespace

Complex fourier_transform(const Complex& x, int64_t bins) {
  const int64_t n = x.real.size(-1);
  if (n <= longest_direct) {
    return multiplied(x, roots(x.real, n, bins, n, std::multiplies()),
                      [](const Tensor& a, const Tensor& b) { return matmul_as_written(a, b); });
  }
  const Shape leading = subshape(x.real.shape(), 0, x.real.rank() - 1);
  const Complex signals = each(x, [&](const Tensor& part) {
    return reshape(part, {leading.elements(), n});
  });
  int64_t outer = std::min(static_cast<int64_t>(std::sqrt(n)), longest_direct);
  while (n % outer != 0) --outer;
  return each(outer > 1 ? by_factors(signals, outer, n / outer) : by_convolution(signals),
              [&](const Tensor& part) {
                return reshape(slice(part, 1, {0, bins}), joined(leading, {bins}));
              });
}

}  // namespace ferry::onnx
