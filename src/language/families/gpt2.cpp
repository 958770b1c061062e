#include <cmath>

#include "base/format.hpp"
#include "language/families/families.hpp"

namespace ferry::language {
namespace {

struct Block {
  LayerNorm ln_1;
  Dense qkv, attention_out;
  LayerNorm ln_2;
  Dense up, down;
  double scale;

  void ferry_fields(Fields& fields, const std::string& path) {
    fields.add_named(path, "ln_1, attn.c_attn, attn.c_proj, ln_2, mlp.c_fc, mlp.c_proj", ln_1, qkv,
                     attention_out, ln_2, up, down);
  }
};

class Gpt2 : public Family<Gpt2> {
 public:
  Gpt2(const SettingsFile& config, Head head, Weights& weights, const std::string& stored,
       int64_t features, double eps, bool is_tied)
      : wte_(weights.tokens(stored + "wte", config.count("vocab_size"), features, is_tied)),
        wpe_(weights.table(stored + "wpe", config.count("n_positions"), features)),
        ln_f_(weights.layer_norm(stored + "ln_f", features, eps)),
        drop_(dropout_in(config, "embd_pdrop", 0.1)),
        attn_dropout_(dropout_in(config, "attn_pdrop", 0.1)),
        resid_dropout_(dropout_in(config, "resid_pdrop", 0.1)),
        heads_(heads_in(config, "n_head", features)) {
    facts = {.vocabulary = config.count("vocab_size"),
             .context = config.count("n_positions"),
             .features = features,
             .layers = config.count("n_layer"),
             .cached_features = features,
             .head = head,
             .transposed = {"c_attn", "c_proj", "c_fc"}};
    const int64_t hidden = config.count("n_inner", 4 * features);
    const double scale =
        config.flag("scale_attn_weights", true) ? std::sqrt(1.0 * heads_ / features) : 1;
    const bool fades = config.flag("scale_attn_by_inverse_layer_idx", false);
    for (int64_t i = 0; i < facts.layers; ++i) {
      const std::string at = fmt::format("{}h.{}.", stored, i);
      h_.push_back({weights.layer_norm(at + "ln_1", features, eps),
                    weights.transposed_dense(at + "attn.c_attn", features, 3 * features),
                    weights.transposed_dense(at + "attn.c_proj", features, features),
                    weights.layer_norm(at + "ln_2", features, eps),
                    weights.transposed_dense(at + "mlp.c_fc", features, hidden),
                    weights.transposed_dense(at + "mlp.c_proj", hidden, features),
                    fades ? scale / (i + 1) : scale});
      h_.back().up.activation = activation_in(config, "activation_function", "gelu_new");
    }
    if (head != Head::none) lm_head_ = weights.head(wte_, stored + "wte", is_tied);
    // The first two are causal masks.
    weights.require_all_taken({".attn.bias", ".attn.masked_bias", "lm_head.weight"});
  }

  Tensor features(const Tensor& ids, const TokenInputs& inputs) const override {
    Tensor x = drop_(wte_(ids) + wpe_(inputs.positions));
    for (size_t i = 0; i < h_.size(); ++i) {
      const Block& block = h_[i];
      const std::vector<Tensor> qkv =
          split(block.qkv(block.ln_1(x)), std::vector(3, facts.features), -1);
      const Tensor y = attend_causally(
          qkv[0], qkv[1], qkv[2], inputs, i,
          {.nheads = heads_, .dropout_prob = chance_now(attn_dropout_), .scale = block.scale});
      x += resid_dropout_(block.attention_out(y));
      x += resid_dropout_(block.down(block.up(block.ln_2(x))));
    }
    return ln_f_(x);
  }
  Tensor logits(const Tensor& features) const override { return lm_head_.value()(features); }
  const Embedding& tokens() const override { return wte_; }

  void ferry_fields(Fields& fields, const std::string& path) {
    fields.add_named(lm_head_ ? Fields::child_path(path, "transformer") : path,
                     "wte, wpe, h, ln_f, drop, attn_dropout, resid_dropout", wte_, wpe_, h_, ln_f_,
                     drop_, attn_dropout_, resid_dropout_);
    fields.add_named(path, "lm_head", lm_head_);
  }

 private:
  Embedding wte_, wpe_;
  LayerNorm ln_f_;
  Dropout drop_, attn_dropout_, resid_dropout_;
  int64_t heads_;
  std::vector<Block> h_;
  std::optional<Dense> lm_head_;
};

}  // namespace

std::unique_ptr<Transformer> make_gpt2(const SettingsFile& config, Head head, Weights& weights) {
  // Transformers takes these for the same settings.
  config.require({{"hidden_size", config.count("n_embd")},
                  {"max_position_embeddings", config.count("n_positions")},
                  {"num_attention_heads", config.count("n_head")},
                  {"num_hidden_layers", config.count("n_layer")}});
  return std::make_unique<Gpt2>(config, head, weights,
                                weights.has_prefix("transformer.") ? "transformer." : "",
                                config.count("n_embd"), config.number("layer_norm_epsilon", 1e-5),
                                config.flag("tie_word_embeddings", true));
}

}  // namespace ferry::language
