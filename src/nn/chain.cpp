#include "ferry/chain.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "tensor/diagnostics/layer_scope.hpp"

namespace ferry {

detail::AnyPart::AnyPart(const AnyPart& other) : Located(other), held_(other.held_->copy()) {}

detail::AnyPart& detail::AnyPart::operator=(const AnyPart& other) {
  if (this != &other) held_.reset(other.held_->copy());
  return *this;
}

detail::AnyPart::~AnyPart() = default;

void detail::AnyPart::ferry_fields(Fields& fields, const std::string& path) {
  fields.pass_over(*this);
  held_->add(fields, path);
}

AnyLayer::AnyLayer(Tensor (*f)(const Tensor&))
    : AnyPart(std::in_place, f), call_(call<decltype(f)>) {}

Layers::Layers(std::initializer_list<AnyLayer> layers) : layers_(layers) {}

Layers::Layers(std::vector<AnyLayer> layers) : layers_(std::move(layers)) {}

Layers::Layers(std::initializer_list<NamedLayer> layers)
    : Layers(std::vector<NamedLayer>(layers)) {}

Layers::Layers(const std::vector<NamedLayer>& layers) {
  std::set<std::string_view> seen;
  for (const auto& [name, layer] : layers) {
    if (name.empty() || name.find('.') != std::string::npos || !seen.insert(name).second) {
      throw Error(fmt::format(
          "Layers need names that differ, are not empty and hold no dot; found \"{}\".", name));
    }
    names_.push_back(name);
    layers_.push_back(layer);
  }
}

std::string Layers::name(int64_t index) const {
  return names_.empty() ? std::to_string(position(index)) : names_[position(index)];
}

void Layers::ferry_fields(detail::Fields& fields, const std::string& path) {
  for (int64_t index = 0; index < size(); ++index) {
    fields.add(detail::Fields::child_path(path, name(index)), layers_[index]);
  }
}

Tensor Layers::call(const char* owner, int64_t index, const Tensor& x) const {
  const LayerScope scope(*this, index);
  try {
    return layers_[index](x);
  } catch (const ShapeError& error) {
    // An error from a bare operation, as in a user's layer, does not say which layer it was.
    const std::string layer = layers_[index].description();
    const bool is_named = std::string_view(error.what()).starts_with(layer);
    throw ShapeError(LayerScope::with_path(fmt::format(
        "{}[{}]: {}{}", owner, name(index), is_named ? "" : layer + ": ", error.what())));
  }
}

Layers Layers::sliced(const SliceOptions& range) const {
  Layers part;
  for (const int64_t index : slice(arange(size()), 0, range).to_vector<int64_t>()) {
    part.layers_.push_back(layers_[index]);
    if (!names_.empty()) part.names_.push_back(names_[index]);
  }
  return part;
}

size_t Layers::position(int64_t index) const {
  if (index < -size() || index >= size()) {
    throw Error(fmt::format("A list of {} layers has no index {}.", size(), index));
  }
  return index < 0 ? index + size() : index;
}

size_t Layers::position(const std::string& name) const {
  const auto found = std::find(names_.begin(), names_.end(), name);
  if (found != names_.end()) return found - names_.begin();
  if (names_.empty()) {
    throw Error(fmt::format("No layer is named \"{}\": these have only positions.", name));
  }
  throw Error(
      fmt::format("No layer is named \"{}\". The names are {}.", name, fmt::join(names_, ", ")));
}

Chain::Chain(std::initializer_list<AnyLayer> layers) : Chain(std::vector<AnyLayer>(layers)) {}

// Clang reads Chain{chain} as a copy and GCC as a list of one. This gives both the same names.
Chain::Chain(const std::vector<AnyLayer>& layers) : Layers(layers) {
  if (layers.size() == 1 && layers[0].is<Chain>()) *this = layers[0].as<Chain>();
}

Tensor Chain::operator()(const Tensor& x) const {
  Tensor y = x;
  for (int64_t index = 0; index < size(); ++index) y = call("Chain", index, y);
  return y;
}

Chain slice(const Chain& chain, const SliceOptions& range) {
  Chain part;
  static_cast<Layers&>(part) = chain.sliced(range);
  return part;
}

std::vector<Tensor> activations(const Chain& chain, const Tensor& x) {
  std::vector<Tensor> outputs;
  for (int64_t index = 0; index < chain.size(); ++index) {
    outputs.push_back(chain.call("Chain", index, outputs.empty() ? x : outputs.back()));
  }
  return outputs;
}

}  // namespace ferry
