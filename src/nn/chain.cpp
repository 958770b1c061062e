#include "ferry/chain.hpp"

#include "base/format.hpp"

namespace ferry {

AnyLayer::AnyLayer(Tensor (*f)(const Tensor&)) : held_(new Holder<decltype(f)>(f)) {}

AnyLayer::AnyLayer(const AnyLayer& other) : held_(other.held_->copy()) {}

AnyLayer& AnyLayer::operator=(const AnyLayer& other) {
  if (this != &other) held_.reset(other.held_->copy());
  return *this;
}

AnyLayer::~AnyLayer() = default;

Chain::Chain(std::initializer_list<AnyLayer> layers) : Chain(std::vector<AnyLayer>(layers)) {}

// Clang reads Chain{chain} as a copy and GCC as a list of one. This gives both the same names.
Chain::Chain(const std::vector<AnyLayer>& layers)
    : layers_(layers.size() == 1 && layers[0].is<Chain>() ? layers[0].as<Chain>().layers_
                                                          : layers) {}

Tensor Chain::operator()(const Tensor& x) const {
  Tensor y = x;
  for (size_t index = 0; index < layers_.size(); ++index) {
    try {
      y = layers_[index](y);
    } catch (const ShapeError& error) {
      throw ShapeError(fmt::format("Chain[{}]: {}", index, error.what()));
    }
  }
  return y;
}

void Chain::ferry_fields(detail::Fields& fields, const std::string& path) {
  fields.add(path, layers_);
}

size_t Chain::position(int64_t index) const {
  if (index < -size() || index >= size()) {
    throw Error(fmt::format("A Chain of {} layers has no index {}.", size(), index));
  }
  return index < 0 ? index + size() : index;
}

}  // namespace ferry
