#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/function.hpp"
#include "ferry/views.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

class AnyLayer;

namespace detail {

template <class L>
concept Layer = !std::is_same_v<L, AnyLayer> && GivesTensor<L, Tensor>;

/// A part of a model, of any type. It is copied as that type would be.
class AnyPart : public Located<AnyPart> {
 public:
  AnyPart(const AnyPart& other);
  AnyPart& operator=(const AnyPart& other);
  ~AnyPart();

  template <class L>
  bool is() const {
    return held_->type() == typeid(L);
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

  std::string description() const { return held_->description(); }
  void ferry_fields(Fields& fields, const std::string& path);

 protected:
  template <class L>
  AnyPart(std::in_place_t /*tag*/, L layer) : held_(new Holder<L>(std::move(layer))) {}

 private:
  struct Held {
    virtual ~Held() = default;
    virtual Held* copy() const = 0;
    virtual const std::type_info& type() const = 0;
    virtual std::string description() const = 0;
    virtual void add(Fields& fields, const std::string& path) = 0;
  };

  template <class L>
  struct Holder final : Held {
    explicit Holder(L held) : layer(std::move(held)) {}
    Held* copy() const override { return new Holder(layer); }
    const std::type_info& type() const override { return typeid(L); }
    std::string description() const override { return description_of<L>(&layer); }
    void add(Fields& fields, const std::string& path) override { fields.add(path, layer); }
    L layer;
  };

  template <class L>
  L& layer() const {
    require_type(held_->type(), typeid(L));
    return static_cast<Holder<L>&>(*held_).layer;
  }

  std::unique_ptr<Held> held_;
};

}  // namespace detail

/// Holds any layer or function from a tensor to a tensor. A copy shares its parameters.
class AnyLayer : public detail::AnyPart {
 public:
  template <detail::Layer L>
  AnyLayer(L layer) : AnyPart(std::in_place, std::move(layer)), call_(call<L>) {}
  AnyLayer(Tensor (*f)(const Tensor&));

  Tensor operator()(const Tensor& x) const { return call_(*this, x); }

 private:
  template <class L>
  static Tensor call(const AnyLayer& self, const Tensor& x) {
    return self.as<L>()(x);
  }

  Tensor (*call_)(const AnyLayer&, const Tensor&);
};

struct NamedLayer {
  NamedLayer(std::string name, const AnyLayer& layer) : name(std::move(name)), layer(layer) {}

  std::string name;
  AnyLayer layer;
};

/// The layers of a Chain, Parallel, Maxout or PairwiseFusion: `{a, b}`, whose parameters are named
/// by position, as in "1.weight"; or `{{"encoder", a}, {"decoder", b}}`.
class Layers {
 public:
  Layers() = default;
  Layers(std::initializer_list<AnyLayer> layers);
  Layers(std::vector<AnyLayer> layers);
  /// The names differ, and none is empty or holds a dot.
  Layers(std::initializer_list<NamedLayer> layers);
  Layers(const std::vector<NamedLayer>& layers);

  int64_t size() const { return static_cast<int64_t>(layers_.size()); }
  /// A negative index counts from the end.
  AnyLayer& operator[](int64_t index) { return layers_[position(index)]; }
  const AnyLayer& operator[](int64_t index) const { return layers_[position(index)]; }
  AnyLayer& operator[](const std::string& name) { return layers_[position(name)]; }
  const AnyLayer& operator[](const std::string& name) const { return layers_[position(name)]; }
  /// The layer's name, or else its position.
  std::string name(int64_t index) const;

  void ferry_fields(detail::Fields& fields, const std::string& path);

 protected:
  /// Calls one layer. A ShapeError from it gets its place, as in "Chain[2]: ".
  Tensor call(const char* owner, int64_t index, const Tensor& x) const;
  Layers sliced(const SliceOptions& range) const;

 private:
  size_t position(int64_t index) const;
  size_t position(const std::string& name) const;

  std::vector<AnyLayer> layers_;
  std::vector<std::string> names_;  ///< One for each layer, or none.
};

/// Applies layers and plain functions in turn: `Chain{flatten, Dense(784, 10), softmax}`, or with
/// names, `Chain{{"body", body}, {"head", Dense(512, 10)}}`.
class Chain : public Layers {
 public:
  Chain() = default;
  /// A Chain whose only element is a Chain without a name is that chain.
  Chain(std::initializer_list<AnyLayer> layers);
  explicit Chain(const std::vector<AnyLayer>& layers);
  Chain(std::initializer_list<NamedLayer> layers) : Layers(layers) {}
  explicit Chain(const std::vector<NamedLayer>& layers) : Layers(layers) {}

  Tensor operator()(const Tensor& x) const;

 private:
  friend Chain slice(const Chain& chain, const SliceOptions& range);
  friend std::vector<Tensor> activations(const Chain& chain, const Tensor& x);
};

/// Some of the layers, sharing their parameters: `slice(model, {.stop = -1})` drops the last.
/// Names are kept, and positions count from 0 again.
Chain slice(const Chain& chain, const SliceOptions& range);

/// The output of each layer in turn.
std::vector<Tensor> activations(const Chain& chain, const Tensor& x);

}  // namespace ferry
FERRY_EXPORT_END
