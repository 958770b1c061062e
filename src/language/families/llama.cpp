// Llama, and the families that differ from it in biases, norms and windows.

#include <numbers>

#include "base/format.hpp"
#include "ferry/views.hpp"
#include "language/families/families.hpp"

namespace ferry::language {
namespace {

struct Settings {
  explicit Settings(const SettingsFile& config)
      : family(config.word("model_type")),
        features(config.count("hidden_size")),
        hidden(config.count("intermediate_size")),
        heads(config.count("num_attention_heads")),
        kv_heads(heads_in(config, "num_key_value_heads", heads, heads)),
        head_size(config.count("head_dim", family == "qwen3" ? 128 : features / heads)),
        eps(config.number("rms_norm_eps", 1e-6)),
        out_bias((family == "llama" || family == "qwen3") && config.flag("attention_bias", false)),
        in_bias(out_bias || family == "qwen2"),
        mlp_bias(family == "llama" && config.flag("mlp_bias", false)),
        is_tied(config.flag("tie_word_embeddings", false)),
        activation(activation_in(config, "hidden_act", "silu")) {}

  std::string family;
  int64_t features, hidden, heads, kv_heads, head_size;
  double eps;
  bool out_bias, in_bias, mlp_bias, is_tied;
  Activation activation;
};

/// 0 if the layer sees every earlier token.
int64_t window_of(const SettingsFile& config, const std::string& family, int64_t layer) {
  const bool is_qwen = family.starts_with("qwen");
  if (family == "llama" || (is_qwen && !config.flag("use_sliding_window", false))) return 0;
  // Null means that there is none, and silence the usual one.
  const int64_t window =
      config.count("sliding_window", config.json().contains("sliding_window") ? 0 : 4096);
  if (!config.has("layer_types"))
    return is_qwen && layer < config.number("max_window_layers", 28) ? 0 : window;
  const core::Json& types = config.json()["layer_types"];
  const core::Json type = types.is_array() && layer < std::ssize(types) ? types[layer] : nullptr;
  if (type != "full_attention" && type != "sliding_attention") config.refuse("layer_types");
  return type == "full_attention" ? 0 : window;
}

RotaryPositions rotary_of(const SettingsFile& config, int64_t head_size, const Device& device) {
  const bool has_older_name = !config.section("rope_scaling").json().empty();
  const SettingsFile rope = config.section(has_older_name ? "rope_scaling" : "rope_parameters");
  for (const auto& [name, value] : rope.json().items()) {
    if (value.is_object()) rope.refuse(name, "All layers turn alike.");
  }
  for (const SettingsFile* file : {&config, &rope})
    file->require({{"partial_rotary_factor", 1}, {"rope_interleaved", false}});
  RotaryPositions rotary(head_size,
                         {.base = rope.number("rope_theta", config.number("rope_theta", 10000))});
  const std::string setting = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.word(setting, "default");
  Tensor speeds = rotary.frequencies;
  if (type == "linear") {
    speeds /= rope.number("factor");
  } else if (type == "llama3") {
    // Pairs that turned little in the first context are slowed, and those that turned much are not.
    const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
    const std::string first_context = "original_max_position_embeddings";
    const double tokens = (config.has(first_context) ? config : rope).number(first_context);
    const Tensor turns = speeds * (tokens / (2 * std::numbers::pi));
    const Tensor kept = clip((turns - low) / (high - low), 0, 1);
    speeds = (1 - kept) * speeds / rope.number("factor") + kept * speeds;
  } else if (type != "default") {
    rope.refuse(setting, "It has default, linear and llama3.");
  }
  rotary.frequencies = State(speeds.to(device));
  return rotary;
}

struct Attention {
  Dense q_proj, k_proj, v_proj, o_proj;
  std::optional<RMSNorm> q_norm, k_norm;
  Dropout dropout;
  int64_t heads, kv_heads, window;
  FERRY_LAYER(q_proj, k_proj, v_proj, o_proj, q_norm, k_norm, dropout)

  Tensor operator()(const Tensor& x, const RotaryPositions& rotary, const TokenInputs& inputs,
                    size_t layer) const {
    const auto turned = [&](Tensor y, const std::optional<RMSNorm>& norm) {
      if (norm)
        y = reshape((*norm)(reshape(y, {y.size(0), y.size(1), -1, norm->features[0]})), y.shape());
      return rotary(y, inputs.positions);
    };
    const Tensor q = q_proj(x), k = k_proj(x), v = v_proj(x);
    return o_proj(attend_causally(turned(q, q_norm), turned(k, k_norm), v, inputs, layer,
                                  {.nheads = heads,
                                   .dropout_prob = chance_now(dropout),
                                   .window = window,
                                   .kv_heads = kv_heads}));
  }
};

struct GatedMlp {
  Dense gate_proj, up_proj, down_proj;
  Activation activation;
  FERRY_LAYER(gate_proj, up_proj, down_proj)

  Tensor operator()(const Tensor& x) const {
    const Tensor gate = gate_proj(x), up = up_proj(x);
    return down_proj(activation(gate) * up);
  }
};

struct Block {
  Attention self_attn;
  GatedMlp mlp;
  RMSNorm input_layernorm, post_attention_layernorm;
  FERRY_LAYER(self_attn, mlp, input_layernorm, post_attention_layernorm)
};

Block read_block(const SettingsFile& config, const Settings& s, Weights& weights,
                 const std::string& at, int64_t layer) {
  const int64_t queries = s.heads * s.head_size, keys = s.kv_heads * s.head_size;
  const auto head_norm = [&](const char* name) -> std::optional<RMSNorm> {
    if (s.family != "qwen3") return {};
    return weights.rms_norm(at + name, s.head_size, s.eps);
  };
  return {{weights.dense(at + "self_attn.q_proj", s.features, queries, s.in_bias),
           weights.dense(at + "self_attn.k_proj", s.features, keys, s.in_bias),
           weights.dense(at + "self_attn.v_proj", s.features, keys, s.in_bias),
           weights.dense(at + "self_attn.o_proj", queries, s.features, s.out_bias),
           head_norm("self_attn.q_norm"), head_norm("self_attn.k_norm"),
           dropout_in(config, "attention_dropout", 0), s.heads, s.kv_heads,
           window_of(config, s.family, layer)},
          {weights.dense(at + "mlp.gate_proj", s.features, s.hidden, s.mlp_bias),
           weights.dense(at + "mlp.up_proj", s.features, s.hidden, s.mlp_bias),
           weights.dense(at + "mlp.down_proj", s.hidden, s.features, s.mlp_bias), s.activation},
          weights.rms_norm(at + "input_layernorm", s.features, s.eps),
          weights.rms_norm(at + "post_attention_layernorm", s.features, s.eps)};
}

class Llama : public Family<Llama> {
 public:
  Llama(const SettingsFile& config, const Settings& s, Head head, Weights& weights)
      : prefix_(head == Head::none ? "" : "model"),
        stored_(weights.has_prefix("model.") ? "model." : ""),
        embed_tokens_(weights.tokens(stored_ + "embed_tokens", config.count("vocab_size"),
                                     s.features, s.is_tied)),
        norm_(weights.rms_norm(stored_ + "norm", s.features, s.eps)) {
    facts = {.vocabulary = config.count("vocab_size"),
             .context = config.count("max_position_embeddings"),
             .features = s.features,
             .layers = config.count("num_hidden_layers"),
             .cached_features = s.kv_heads * s.head_size,
             .head = head};
    for (int64_t i = 0; i < facts.layers; ++i) {
      layers_.push_back(read_block(config, s, weights, fmt::format("{}layers.{}.", stored_, i), i));
      // Only now has a tensor's shape borne the head's size out.
      if (i == 0) rotary_emb_ = rotary_of(config, s.head_size, weights.device());
    }
    if (head != Head::none)
      lm_head_ = weights.head(embed_tokens_, stored_ + "embed_tokens", s.is_tied);
    weights.require_all_taken({"rotary_emb.inv_freq", "lm_head.weight"});
  }

  Tensor features(const Tensor& ids, const TokenInputs& inputs) const override {
    Tensor x = embed_tokens_(ids);
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Block& block = layers_[i];
      x += block.self_attn(block.input_layernorm(x), rotary_emb_, inputs, i);
      x += block.mlp(block.post_attention_layernorm(x));
    }
    return norm_(x);
  }
  Tensor logits(const Tensor& features) const override { return lm_head_.value()(features); }
  const Embedding& tokens() const override { return embed_tokens_; }

  void ferry_fields(Fields& fields, const std::string& path) {
    fields.add_named(prefix_.empty() ? path : Fields::child_path(path, prefix_),
                     "embed_tokens, layers, norm, rotary_emb", embed_tokens_, layers_, norm_,
                     rotary_emb_);
    fields.add_named(path, "lm_head", lm_head_);
  }

 private:
  std::string prefix_, stored_;
  Embedding embed_tokens_;
  RMSNorm norm_;
  std::vector<Block> layers_;
  RotaryPositions rotary_emb_{2};
  std::optional<Dense> lm_head_;
};

}  // namespace

std::unique_ptr<Transformer> make_llama(const SettingsFile& config, Head head, Weights& weights) {
  return std::make_unique<Llama>(config, Settings(config), head, weights);
}

}  // namespace ferry::language
