#include "gpt2.hpp"

#include "ferry/ferry.hpp"

namespace ferry::cli {
namespace {

constexpr int64_t dims = 768, heads = 12, depth = 12, context = 1024;

Tensor small(const Shape& shape) { return 0.02 * randn(shape); }

struct Gpt2 {
  Embedding tokens{gpt2_vocabulary, dims, {.init = small}};
  Param positions{small({context, dims})};
  std::vector<TransformerBlock> blocks;
  LayerNorm norm{dims};
  FERRY_LAYER(tokens, positions, blocks, norm)

  Tensor operator()(const Tensor& ids) const {
    Tensor x = tokens(ids) + positions;
    for (const TransformerBlock& block : blocks) x = block(x);
    return matmul(norm(x), transpose(tokens.weight));
  }
};

}  // namespace

Chain gpt2() {
  Gpt2 model;
  for (int block = 0; block < depth; ++block)
    model.blocks.emplace_back(dims, TransformerBlockOptions{.nheads = heads, .causal = true});
  return {{"transformer", model}};
}

}  // namespace ferry::cli
