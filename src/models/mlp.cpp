#include "ferry/layers.hpp"
#include "ferry/models.hpp"

namespace ferry::models {

Chain mlp(const MlpOptions& options) {
  // Activations are elements of their own so that the names are those of PyTorch's Sequential.
  std::vector<AnyLayer> layers = {flatten};
  int64_t in = options.input.elements();
  for (const int64_t out : options.hidden) {
    layers.emplace_back(Dense(in, out));
    layers.push_back(AnyLayer(relu));
    in = out;
  }
  layers.emplace_back(Dense(in, options.classes));
  return Chain(layers);
}

}  // namespace ferry::models
