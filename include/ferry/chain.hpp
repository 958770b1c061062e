#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferry/function.hpp"

namespace ferry {

class AnyLayer;

namespace detail {
template <class L>
concept Layer = !std::is_same_v<L, AnyLayer> && GivesTensor<L, Tensor>;
}

/// Holds any layer or function from a tensor to a tensor. It is copied as that layer would be:
/// the copy shares its parameters.
class AnyLayer {
 public:
  template <detail::Layer L>
  AnyLayer(L layer) : held_(new Holder<L>(std::move(layer))) {}
  AnyLayer(Tensor (*f)(const Tensor&));

  AnyLayer(const AnyLayer& other);
  AnyLayer& operator=(const AnyLayer& other);
  ~AnyLayer();

  Tensor operator()(const Tensor& x) const { return held_->call(x); }

  template <class L>
  bool is() const {
    return dynamic_cast<const Holder<L>*>(held_.get()) != nullptr;
  }
  /// The layer itself, as in `model[0].as<Conv>().weight`. Throws if it has another type.
  template <class L>
  L& as() {
    return layer<L>();
  }
  template <class L>
  const L& as() const {
    return layer<L>();
  }

  void ferry_fields(detail::Fields& fields, const std::string& path) { held_->add(fields, path); }

 private:
  struct Held {
    virtual ~Held() = default;
    virtual Held* copy() const = 0;
    virtual Tensor call(const Tensor& x) const = 0;
    virtual void add(detail::Fields& fields, const std::string& path) = 0;
  };

  template <class L>
  struct Holder final : Held {
    explicit Holder(L held) : layer(std::move(held)) {}
    Held* copy() const override { return new Holder(layer); }
    Tensor call(const Tensor& x) const override { return layer(x); }
    void add(detail::Fields& fields, const std::string& path) override { fields.add(path, layer); }
    L layer;
  };

  template <class L>
  L& layer() const {
    if (!is<L>()) throw Error("as<L>() was asked for another type than the layer has.");
    return static_cast<Holder<L>&>(*held_).layer;
  }

  std::unique_ptr<Held> held_;
};

/// Applies layers and plain functions in turn: `Chain{flatten, Dense(784, 10), softmax}`.
/// Their parameters are named by position, as in "1.weight".
class Chain {
 public:
  Chain() = default;
  /// A Chain whose only element is a Chain is that chain.
  Chain(std::initializer_list<AnyLayer> layers);
  explicit Chain(const std::vector<AnyLayer>& layers);

  Tensor operator()(const Tensor& x) const;

  int64_t size() const { return static_cast<int64_t>(layers_.size()); }
  /// A negative index counts from the end.
  AnyLayer& operator[](int64_t index) { return layers_[position(index)]; }
  const AnyLayer& operator[](int64_t index) const { return layers_[position(index)]; }

  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  size_t position(int64_t index) const;

  std::vector<AnyLayer> layers_;
};

}  // namespace ferry
