#pragma once

// Layers that send their input down several paths.

#include "ferry/chain.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
template <class F>
concept JoinsTwo = std::is_invocable_r_v<Tensor, const F&, const Tensor&, const Tensor&>;
template <class F>
concept Joins = JoinsTwo<F> || GivesTensor<F, std::vector<Tensor>>;
}  // namespace detail

/// Joins the outputs of branches. It is a function or layer of two tensors, which is applied from
/// left to right, such as `std::plus()`, `maximum` or a Bilinear; or one of a vector of tensors.
class Connection : public detail::AnyPart {
 public:
  template <detail::Joins F>
  Connection(F f) : AnyPart(std::in_place, std::move(f)), call_(call<F>) {}

  Tensor join(const std::vector<Tensor>& parts) const { return call_(*this, parts); }

 private:
  template <class F>
  static Tensor call(const Connection& self, const std::vector<Tensor>& parts) {
    if constexpr (detail::JoinsTwo<F>) {
      Tensor joined = parts.at(0);
      for (size_t i = 1; i < parts.size(); ++i) joined = self.as<F>()(joined, parts[i]);
      return joined;
    } else {
      return self.as<F>()(parts);
    }
  }

  Tensor (*call_)(const Connection&, const std::vector<Tensor>&);
};

/// The connection that concatenates along an axis: `Concatenate{1}` joins channels.
struct Concatenate {
  int axis = -1;

  Tensor operator()(const std::vector<Tensor>& parts) const;
};

/// y = connection(layers(x), x). `SkipConnection(block, std::plus())` is a residual block.
struct SkipConnection {
  AnyLayer layers;
  Connection connection;
  FERRY_LAYER(layers, connection)

  SkipConnection(const AnyLayer& layers, const Connection& connection)
      : layers(layers), connection(connection) {}
  Tensor operator()(const Tensor& x) const;
};

/// y = connection(f1(x), f2(x), ...), as in `Parallel(Concatenate{1}, {f1, f2})`.
struct Parallel : Layers {
  Connection connection;

  Parallel(const Connection& connection, const Layers& layers);
  Tensor operator()(const Tensor& x) const;
  /// One input for each layer. A single layer is applied to every input.
  Tensor operator()(const std::vector<Tensor>& inputs) const;

  void ferry_fields(detail::Fields& fields, const std::string& path);
};

/// The elementwise maximum of f1(x), f2(x), .... Of equals, the first gets the gradient.
struct Maxout : Layers {
  Maxout(std::initializer_list<AnyLayer> layers);
  explicit Maxout(const std::vector<AnyLayer>& layers);
  /// Calls `make` for each of `count` branches.
  Maxout(const std::function<AnyLayer()>& make, int64_t count);

  Tensor operator()(const Tensor& x) const;
};

/// y1 = f1(x1), y2 = f2(connection(y1, x2)), y3 = f3(connection(y2, x3)), .... Returns every y.
struct PairwiseFusion : Layers {
  Connection connection;

  PairwiseFusion(const Connection& connection, const Layers& layers);
  /// One input for each layer.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;
  /// The same input for all.
  std::vector<Tensor> operator()(const Tensor& x) const;

  void ferry_fields(detail::Fields& fields, const std::string& path);
};

}  // namespace ferry
FERRY_EXPORT_END
