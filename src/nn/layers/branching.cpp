#include "ferry/branching.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "nn/layer_support.hpp"

namespace ferry {
namespace {

/// `connection.join`, whose errors name the layer and the shapes that met.
Tensor joined_by(const char* owner, const Connection& connection,
                 const std::vector<Tensor>& parts) {
  try {
    return connection.join(parts);
  } catch (const ShapeError& error) {
    std::vector<Shape> shapes;
    shapes.reserve(parts.size());
    for (const Tensor& part : parts) shapes.push_back(part.shape());
    throw ShapeError(fmt::format("{}: cannot join branches of shapes {}: {}", owner,
                                 fmt::join(shapes, ", "), error.what()));
  }
}

void require_layers(const char* owner, const Layers& layers) {
  if (layers.size() == 0) refuse(owner, "at least one layer");
}

[[noreturn]] void refuse_inputs(const char* owner, const Layers& layers, size_t found) {
  refuse(owner, fmt::format("an input for each of its {} layers, found {}", layers.size(), found));
}

std::vector<AnyLayer> made(const std::function<AnyLayer()>& make, int64_t count) {
  std::vector<AnyLayer> layers;
  for (int64_t i = 0; i < count; ++i) layers.push_back(make());
  return layers;
}

}  // namespace

Tensor Concatenate::operator()(const std::vector<Tensor>& parts) const {
  return concatenate(parts, axis);
}

Tensor SkipConnection::operator()(const Tensor& x) const {
  return joined_by("SkipConnection", connection, {layers(x), x});
}

Parallel::Parallel(const Connection& connection, const Layers& layers)
    : Layers(layers), connection(connection) {
  require_layers("Parallel", *this);
}

Tensor Parallel::operator()(const Tensor& x) const {
  return (*this)(std::vector<Tensor>(size(), x));
}

Tensor Parallel::operator()(const std::vector<Tensor>& inputs) const {
  if (inputs.empty() || (size() > 1 && inputs.size() != size())) {
    refuse_inputs("Parallel", *this, inputs.size());
  }
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    outputs.push_back(call("Parallel", size() == 1 ? 0 : i, inputs[i]));
  }
  return joined_by("Parallel", connection, outputs);
}

void Parallel::ferry_fields(detail::Fields& fields, const std::string& path) {
  Layers::ferry_fields(fields, path);
  fields.add_named(path, "connection", connection);
}

Maxout::Maxout(std::initializer_list<AnyLayer> layers) : Maxout(std::vector<AnyLayer>(layers)) {}

Maxout::Maxout(const std::vector<AnyLayer>& layers) : Layers(layers) {
  require_layers("Maxout", *this);
  // As for Chain, the compilers disagree on whether Maxout{maxout} is a copy.
  if (layers.size() == 1 && layers[0].is<Maxout>()) *this = layers[0].as<Maxout>();
}

Maxout::Maxout(const std::function<AnyLayer()>& make, int64_t count) : Maxout(made(make, count)) {}

Tensor Maxout::operator()(const Tensor& x) const {
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < size(); ++i) outputs.push_back(call("Maxout", i, x));
  return joined_by("Maxout", maximum, outputs);
}

PairwiseFusion::PairwiseFusion(const Connection& connection, const Layers& layers)
    : Layers(layers), connection(connection) {
  require_layers("PairwiseFusion", *this);
}

std::vector<Tensor> PairwiseFusion::operator()(const std::vector<Tensor>& inputs) const {
  constexpr const char* name = "PairwiseFusion";
  if (inputs.size() != size()) refuse_inputs(name, *this, inputs.size());
  std::vector<Tensor> outputs = {call(name, 0, inputs[0])};
  for (int64_t i = 1; i < size(); ++i) {
    outputs.push_back(call(name, i, joined_by(name, connection, {outputs.back(), inputs[i]})));
  }
  return outputs;
}

std::vector<Tensor> PairwiseFusion::operator()(const Tensor& x) const {
  return (*this)(std::vector<Tensor>(size(), x));
}

void PairwiseFusion::ferry_fields(detail::Fields& fields, const std::string& path) {
  Layers::ferry_fields(fields, path);
  fields.add_named(path, "connection", connection);
}

}  // namespace ferry
