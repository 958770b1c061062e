#include "base/format.hpp"
#include "ferry/views.hpp"
#include "language/families/families.hpp"

namespace ferry::language {
namespace {

struct Block {
  Dense query, key, value, attention_out;
  LayerNorm attention_norm;
  Dense up, down;
  LayerNorm output_norm;

  void ferry_fields(Fields& fields, const std::string& path) {
    fields.add_named(path,
                     "attention.self.query, attention.self.key, attention.self.value, "
                     "attention.output.dense, attention.output.LayerNorm, intermediate.dense, "
                     "output.dense, output.LayerNorm",
                     query, key, value, attention_out, attention_norm, up, down, output_norm);
  }
};

std::vector<std::string> labels_in(const SettingsFile& config, int64_t count) {
  const SettingsFile names = config.section("id2label");
  std::vector<std::string> labels;
  labels.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    labels.push_back(names.word(std::to_string(i), fmt::format("LABEL_{}", i)));
  return labels;
}

class Bert : public Family<Bert> {
 public:
  Bert(const SettingsFile& config, Head head, Weights& weights, const std::string& stored,
       int64_t features, double eps)
      : has_prefix_(!stored.empty() && config.json().value("architectures", core::Json()) !=
                                           core::Json::array({"BertModel"})),
        words_(weights.tokens(stored + "embeddings.word_embeddings", config.count("vocab_size"),
                              features, false)),
        places_(weights.table(stored + "embeddings.position_embeddings",
                              config.count("max_position_embeddings"), features)),
        types_(weights.table(stored + "embeddings.token_type_embeddings",
                             config.count("type_vocab_size", 2), features)),
        norm_(weights.layer_norm(stored + "embeddings.LayerNorm", features, eps)),
        dropout_(dropout_in(config, "hidden_dropout_prob", 0.1)),
        attention_dropout_(dropout_in(config, "attention_probs_dropout_prob", 0.1)),
        classifier_dropout_(dropout_in(config, "classifier_dropout", dropout_.p)),
        heads_(heads_in(config, "num_attention_heads", features)) {
    facts = {.vocabulary = config.count("vocab_size"),
             .context = config.count("max_position_embeddings"),
             .features = features,
             .layers = config.count("num_hidden_layers"),
             .head = head};
    const int64_t hidden = config.count("intermediate_size");
    for (int64_t i = 0; i < facts.layers; ++i) {
      const std::string at = fmt::format("{}encoder.layer.{}.", stored, i);
      const auto square = [&](const char* name) {
        return weights.dense(at + name, features, features, true);
      };
      layers_.push_back({square("attention.self.query"), square("attention.self.key"),
                         square("attention.self.value"), square("attention.output.dense"),
                         weights.layer_norm(at + "attention.output.LayerNorm", features, eps),
                         weights.dense(at + "intermediate.dense", features, hidden, true),
                         weights.dense(at + "output.dense", hidden, features, true),
                         weights.layer_norm(at + "output.LayerNorm", features, eps)});
      layers_.back().up.activation = activation_in(config, "hidden_act", "gelu");
    }
    if (head == Head::sequence_labels || weights.has(stored + "pooler.dense.weight"))
      pooler_ = weights.dense(stored + "pooler.dense", features, features, true);
    if (head != Head::none) {
      const int64_t count = config.has("id2label") ? std::ssize(config.section("id2label").json())
                                                   : config.count("num_labels", 2);
      classifier_ = weights.dense("classifier", features, count, true);
      facts.labels = labels_in(config, count);
    }
    // The last two are the heads that it was pretrained with.
    weights.require_all_taken({"position_ids", "cls.predictions.", "cls.seq_relationship."});
  }

  Tensor features(const Tensor& ids, const TokenInputs& inputs) const override {
    const Tensor types = inputs.type_ids.has_value() ? inputs.type_ids : zeros_like(ids);
    Tensor x = dropout_(norm_(words_(ids) + types_(types) + places_(inputs.positions)));
    for (const Block& block : layers_) {
      const Tensor q = block.query(x), k = block.key(x), v = block.value(x);
      const Tensor y = dot_product_attention(q, k, v,
                                             {.need_weights = false,
                                              .nheads = heads_,
                                              .dropout_prob = chance_now(attention_dropout_),
                                              .key_mask = inputs.mask})
                           .y;
      x = block.attention_norm(x + dropout_(block.attention_out(y)));
      x = block.output_norm(x + dropout_(block.down(block.up(x))));
    }
    return x;
  }

  Tensor logits(const Tensor& features) const override {
    const Tensor x = facts.head == Head::token_labels
                         ? features
                         : tanh(pooler_.value()(select(features, -2, 0)));
    return classifier_.value()(classifier_dropout_(x));
  }
  const Embedding& tokens() const override { return words_; }

  void ferry_fields(Fields& fields, const std::string& path) {
    fields.add_named(has_prefix_ ? Fields::child_path(path, "bert") : path,
                     "embeddings.word_embeddings, embeddings.position_embeddings, "
                     "embeddings.token_type_embeddings, embeddings.LayerNorm, encoder.layer, "
                     "pooler.dense, hidden_dropout, attention_dropout",
                     words_, places_, types_, norm_, layers_, pooler_, dropout_,
                     attention_dropout_);
    fields.add_named(path, "classifier_dropout, classifier", classifier_dropout_, classifier_);
  }

 private:
  bool has_prefix_;
  Embedding words_, places_, types_;
  LayerNorm norm_;
  Dropout dropout_, attention_dropout_, classifier_dropout_;
  int64_t heads_;
  std::vector<Block> layers_;
  std::optional<Dense> pooler_, classifier_;
};

}  // namespace

std::unique_ptr<Transformer> make_bert(const SettingsFile& config, Head head, Weights& weights) {
  config.require({{"position_embedding_type", "absolute"}, {"is_decoder", false}});
  return std::make_unique<Bert>(config, head, weights, weights.has_prefix("bert.") ? "bert." : "",
                                config.count("hidden_size"),
                                config.number("layer_norm_eps", 1e-12));
}

}  // namespace ferry::language
