#pragma once

// Operations on each element, with NumPy's broadcasting. Mixed tensors take the wider dtype, and a
// floating one over an integer one. A number takes the tensor's dtype; a real number with an
// integer tensor gives f32, as do `/` and the real functions on integers.

#include <functional>
#include <memory>
#include <type_traits>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
template <class T>
concept Number = std::is_arithmetic_v<T>;
template <class T>
concept HoldsTensor = std::is_convertible_v<const T&, Tensor>;
}  // namespace detail

/// An argument that may be a tensor, a parameter or a plain number.
class TensorOrNumber {
 public:
  TensorOrNumber(Tensor tensor) : tensor_(std::move(tensor)), kind_(Kind::tensor) {}
  template <detail::HoldsTensor T>
  TensorOrNumber(const T& holder) : tensor_(holder), kind_(Kind::tensor) {}
  template <detail::Number T>
  TensorOrNumber(T number) {
    if constexpr (std::is_integral_v<T>) {
      kind_ = Kind::integer;
      integer_ = static_cast<int64_t>(number);
    } else {
      real_ = static_cast<double>(number);
    }
  }

 private:
  friend detail::Arguments;
  enum class Kind { tensor, real, integer };

  Tensor tensor_;
  Kind kind_ = Kind::real;
  double real_ = 0;
  int64_t integer_ = 0;
};

Tensor operator-(const Tensor& x);
Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b);

// These make the name refer to the result. Other copies of the tensor keep their value.
inline Tensor& operator+=(Tensor& a, const TensorOrNumber& b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, const TensorOrNumber& b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, const TensorOrNumber& b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, const TensorOrNumber& b) { return a = a / b; }

// Comparisons give boolean tensors.
Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator==(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator!=(const TensorOrNumber& a, const TensorOrNumber& b);

// Bitwise on integers, and so logical on booleans.
Tensor operator&(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator|(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator^(const TensorOrNumber& a, const TensorOrNumber& b);
/// True where `x` is zero.
Tensor operator!(const Tensor& x);

/// `a` where the condition is not zero, else `b`.
Tensor where(const Tensor& condition, const TensorOrNumber& a, const TensorOrNumber& b);
/// NaN if either is. Where they are equal the gradient goes to `a`.
Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor pow(const TensorOrNumber& base, const TensorOrNumber& exponent);

/// NaN stays NaN, and the slope is 0 at both bounds.
Tensor clip(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high);

Tensor abs(const Tensor& x);
/// -1, 0 or 1; NaN stays NaN.
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);

/// A function of elements, written with the operations above, that runs as one kernel on any
/// device and has the gradient that `f` has. `f` is called once for each dtype, on placeholders, so
/// keep the object in a `static`; one that uses `stop_gradient` or `custom_gradient` is also called
/// whenever a gradient is being taken. Halves are worked in f32, and rounded where they are cast,
/// compared or returned.
///
///     static const Pointwise softsign([](const Tensor& x) { return x / (1 + abs(x)); });
class Pointwise {
 public:
  template <class F>
  explicit Pointwise(F f) {
    using T = const Tensor&;
    using Inputs = const std::vector<Tensor>&;
    if constexpr (std::is_invocable_v<const F&, T>) {
      define(1, [f](Inputs x) { return f(x[0]); });
    } else if constexpr (std::is_invocable_v<const F&, T, T>) {
      define(2, [f](Inputs x) { return f(x[0], x[1]); });
    } else if constexpr (std::is_invocable_v<const F&, T, T, T>) {
      define(3, [f](Inputs x) { return f(x[0], x[1], x[2]); });
    } else {
      define(4, [f](Inputs x) { return f(x[0], x[1], x[2], x[3]); });
    }
  }

  /// The arguments broadcast against each other; all but one may be numbers.
  template <class... Values>
  Tensor operator()(const Values&... values) const {
    return call({TensorOrNumber(values)...});
  }

 private:
  struct Definition;
  void define(size_t arity, std::function<Tensor(const std::vector<Tensor>&)> f);
  Tensor call(std::initializer_list<TensorOrNumber> values) const;

  std::shared_ptr<Definition> definition_;
};

}  // namespace ferry
FERRY_EXPORT_END
