#include "llama.hpp"

#include "descriptions/language.hpp"

namespace ferry::cli {
namespace {

constexpr int64_t length = 2048, decoded_after = 512;
/// What `TextGenerator` has at that point.
constexpr int64_t decoding_capacity = 768;

std::function<Tensor()> lora_step(const LanguageModel& base, const Tensor& ids, Running mode,
                                  const Ranks& ranks) {
  const LanguageModel model = with_lora(base, {.rank = 16,
                                               .targets = {"q_proj", "k_proj", "v_proj", "o_proj",
                                                           "gate_proj", "up_proj", "down_proj"}});
  const auto trained = lora_parameters(model);
  const Optimiser optimiser = ranks.distribute(setup(AdamW{.eta = 2e-4}, trained), trained);
  const auto learn = [=](const Tensor& x, const Tensor& y) {
    const auto [loss, gradients] =
        with_gradient([&] { return logit_cross_entropy(model(x), y); }, trained);
    update(optimiser, trained, gradients);
    return loss;
  };
  return step_of(learn, mode, ids, roll(ids, -1, 1));
}

}  // namespace

LanguageModel llama1b(const Device& device, const std::string& quantize) {
  constexpr const char* config = R"({
    "model_type": "llama", "dtype": "bfloat16", "vocab_size": 128256, "tie_word_embeddings": true,
    "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192,
    "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "rope_theta": 500000, "rms_norm_eps": 1e-5})";
  return random_language_model(config, language::model_options(device.name(), "", quantize));
}

std::function<Tensor()> llama_step(const std::string& workload, const LanguageModel& model,
                                   int64_t batch, Running mode, const Ranks& ranks) {
  const auto random_ids = [&](int64_t count) {
    return randint(0, model.vocabulary_size(), {batch, count}, {.device = model.device()});
  };
  if (workload == "llama1b-lora") return lora_step(model, random_ids(length), mode, ranks);
  const bool is_prefill = workload == "llama1b-prefill";
  const auto caches = model.new_caches(batch, is_prefill ? length : decoding_capacity);
  const auto next_token = [model, caches](const Tensor& ids, const Tensor& start) {
    const Tensor features = model.features(ids, {.caches = caches, .start = start});
    return argmax(model.logits(select(features, 1, -1)), {.axis = -1});
  };
  if (is_prefill) return step_of(next_token, mode, random_ids(length), Tensor());
  next_token(random_ids(decoded_after), {});
  return step_of(next_token, mode, random_ids(1),
                 full({}, decoded_after, DType::i64).to(model.device()));
}

}  // namespace ferry::cli
