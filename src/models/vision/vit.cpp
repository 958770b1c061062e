#include "base/format.hpp"
#include "ferry/attention.hpp"
#include "ferry/indexing.hpp"
#include "ferry/models.hpp"
#include "models/vision/parts.hpp"

namespace ferry::models {
namespace {

constexpr int64_t patch = 16, dims = 768, hidden = 3072, heads = 12, depth = 12;

LayerNorm norm() { return LayerNorm(dims, {.eps = 1e-6}); }

/// Turns patches [batch, dims, rows, columns] into a sequence that starts with a trained token.
struct ClassToken {
  Param token = Param(zeros({1, 1, dims}));

  Tensor operator()(const Tensor& patches) const {
    const int64_t batch = patches.size(0), count = patches.size(2) * patches.size(3);
    const Tensor sequence = reshape(permute(patches, {0, 2, 3, 1}), {batch, count, dims});
    return concatenate({broadcast_to(token, {batch, 1, dims}), sequence.to(token.dtype())}, 1);
  }

  void ferry_fields(detail::Fields& fields, const std::string& path) { fields.add(path, token); }
};

struct EncoderBlock {
  LayerNorm ln_1 = norm();
  MultiHeadAttention self_attention = MultiHeadAttention(dims, {.nheads = heads, .bias = true});
  LayerNorm ln_2 = norm();
  // torchvision's activation and dropout take up the positions between.
  Chain mlp = {{"0", Dense(dims, hidden, {.activation = gelu_erf})}, {"3", Dense(hidden, dims)}};
  FERRY_LAYER(ln_1, self_attention, ln_2, mlp)

  Tensor operator()(const Tensor& x) const {
    const Tensor h = x + self_attention(ln_1(x), {.need_weights = false}).y;
    return h + mlp(ln_2(h));
  }
};

struct Encoder {
  Param pos_embedding;
  Chain layers;
  LayerNorm ln = norm();
  FERRY_LAYER(pos_embedding, layers, ln)

  /// Gives the class token's features.
  Tensor operator()(const Tensor& x) const {
    if (x.size(1) != pos_embedding.size(1)) {
      throw ShapeError(fmt::format(
          "Encoder: expected images of {} patches, found {}. Resize them, or build vitb16 with "
          "their size as its input.",
          pos_embedding.size(1) - 1, x.size(1) - 1));
    }
    return ln(select(layers(x + pos_embedding), 1, 0));
  }
};

}  // namespace

Chain vitb16(const VitOptions& options) {
  const Shape& input = options.input;
  if (input.rank() != 3 || input.elements() == 0 || input[1] % patch != 0 ||
      input[2] % patch != 0) {
    throw ShapeError(
        fmt::format("vitb16: expected images [channels, height, width] whose sides are multiples "
                    "of {}, found {}.",
                    patch, input));
  }
  std::vector<NamedLayer> blocks;
  blocks.reserve(depth);
  for (int index = 0; index < depth; ++index) {
    blocks.emplace_back(fmt::format("encoder_layer_{}", index), EncoderBlock());
  }
  const int64_t tokens = 1 + (input[1] / patch) * (input[2] / patch);
  const Init init_patches = normal(1 / std::sqrt(input[0] * patch * patch));
  return {
      {"conv_proj", Conv({patch, patch}, input[0], dims, {.stride = patch, .init = init_patches})},
      {"class_token", ClassToken()},
      {"encoder", Encoder{Param(normal(0.02)({1, tokens, dims})), Chain(blocks)}},
      {"heads", Chain{{"head", Dense(dims, options.classes, {.init = zeros})}}}};
}

}  // namespace ferry::models
