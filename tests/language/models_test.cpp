#include "tiny_models.hpp"

namespace ferry::testing {
namespace {

TEST(LanguageModels, DecodersGiveTransformersLogits) {
  for (const std::string name : decoders) {
    SCOPED_TRACE(name);
    on_every_target(
        [&](const Target& target) {
          const LanguageModel model = tiny(name, target.device);
          const Tensor logits = target.prepare(model)(expected("ids").to(target.device));
          EXPECT_TRUE(is_close(last_three(logits), expected(name + ".logits"), 2e-5));
        },
        name == "qwen3" ? OpenCl::run : OpenCl::skip);
  }
}

TEST(LanguageModels, AClassifierGivesTransformersLogitsWhateverItsPadding) {
  on_every_target([&](const Target& target) {
    const LanguageModel model = tiny("bert", target.device);
    EXPECT_EQ(model.labels(), std::vector<std::string>({"no", "maybe", "yes"}));
    const auto classify = target.prepare([&](const Tensor& ids, const Tensor& places) {
      return model(ids, {.mask = places < 24, .type_ids = (places > 9).to(DType::i64)});
    });
    const Tensor padded = concatenate({expected("ids"), full({1, 5}, 7, DType::i64)}, 1);
    EXPECT_TRUE(
        is_close(classify(padded.to(target.device), reshape(arange(29), {1, 29}).to(target.device)),
                 expected("bert.logits"), 2e-5));
  });
}

TEST(LanguageModels, EmbeddingsAreThoseOfSentenceTransformers) {
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& warning) { warnings.push_back(warning); });
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const TextEncoder encoder(tiny("sentences", device));
    EXPECT_TRUE(is_close(encoder.embed({"A ferry", "crosses the wide river.", "é"}),
                         expected("sentences.embeddings"), 1e-5));
    EXPECT_EQ(encoder.embed({}).shape(), Shape({0, 8}));
    EXPECT_TRUE(fails_with([&] { encoder.classify({"a"}); }, {"no head"}));
  }
  set_warning_handler({});
  EXPECT_EQ(std::ranges::count_if(warnings,
                                  [](const std::string& warning) {
                                    return warning.find("first 16 tokens") != std::string::npos;
                                  }),
            1);
}

TEST(LanguageModels, HalvesStayNearF32) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const Tensor ids = expected("ids").to(device);
    const LanguageModel half =
        load_language_model(folder_of("llama"), {.device = device, .dtype = DType::bf16});
    EXPECT_EQ(half(ids).dtype(), DType::bf16);
    EXPECT_TRUE(is_close(last_three(half(ids)), expected("llama.logits"), 0.1));
    EXPECT_TRUE(is_close(bf16(tiny("llama", device))(ids), half(ids), 0));
  }
}

TEST(LanguageModels, OneTrainsAsAnyModelDoes) {
  const LanguageModel model = tiny("qwen3");
  const Tensor ids = expected("ids");
  const auto loss = [&] { return logit_cross_entropy(model(ids), roll(ids, -1, 1)); };
  const Optimiser optimiser = setup(Adam{.eta = 0.02}, model);
  const auto first = loss().item<double>();
  for (int step = 0; step < 20; ++step)
    update(optimiser, model, with_gradient(loss, model).gradients);
  EXPECT_LT(loss().item<double>(), first / 3);
}

TEST(LanguageModels, ASavedOneLoadsAsItWas) {
  for (const std::string name : {"llama", "gpt2", "bert", "sentences"}) {
    SCOPED_TRACE(name);
    const Scratch scratch;
    save_language_model(tiny(name), scratch.folder());
    const NamedTensors before = read_safetensors(folder_of(name) + "/model.safetensors");
    const NamedTensors after = read_safetensors(scratch.path("model.safetensors"));
    ASSERT_EQ(after.size(), before.size());
    for (const auto& [path, value] : before)
      EXPECT_TRUE(is_close(after.at(path), value, 0)) << path;
    const LanguageModel again = load_language_model(scratch.folder(), {.device = Device()});
    EXPECT_EQ(paths_of(again), paths_of(tiny(name)));
  }
}

TEST(LanguageModels, WhatIsNotImplementedIsRefusedByName) {
  const struct {
    const char *model, *file;
    Json settings;
    const char* words;
  } cases[] = {
      {"llama", "config.json", {{"model_type", "gemma"}}, "model_type = \"gemma\""},
      {"llama", "config.json", {{"architectures", {"LlamaForQuestionAnswering"}}}, "Answering"},
      {"llama", "config.json", {{"rope_scaling", {{"type", "yarn"}}}}, "type = \"yarn\""},
      {"llama", "config.json", {{"partial_rotary_factor", 0.5}}, "partial_rotary_factor"},
      {"llama", "config.json", {{"hidden_act", "mish"}}, "hidden_act"},
      {"llama", "config.json", {{"quantization_config", {{"bits", 4}}}}, "quantization_config"},
      {"llama", "config.json", {{"num_key_value_heads", 3}}, "must divide 4"},
      {"llama", "config.json", {{"num_hidden_layers", 1}}, "holds \"model.layers.1."},
      {"llama", "config.json", {{"num_hidden_layers", 1 << 30}}, "lacks model.layers.2."},
      {"llama",
       "config.json",
       {{"head_dim", 1 << 30}},
       "calls for model.layers.0.self_attn.q_proj"},
      {"llama", "config.json", {{"hidden_size", "wide"}}, "hidden_size"},
      {"llama", "config.json", {{"tie_word_embeddings", false}}, "lacks lm_head.weight"},
      {"qwen3", "config.json", {{"is_causal", false}}, "is_causal"},
      {"sentences",
       "sentence_bert_config.json",
       {{"processing_kwargs", {{"text", {{"max_length", 4}}}}}},
       "processing_kwargs"},
      {"qwen2", "config.json", {{"layer_types", {"linear_attention"}}}, "layer_types"},
      {"gpt2", "config.json", {{"add_cross_attention", true}}, "add_cross_attention"},
      {"bert", "config.json", {{"position_embedding_type", "relative_key"}}, "relative_key"},
      {"sentences", "1_Pooling/config.json", {{"pooling_mode", "median"}}, "median"}};
  for (const auto& one : cases) {
    const Altered altered(one.model);
    altered.set(one.file, one.settings);
    EXPECT_TRUE(fails_with<FileError>([&] { altered.load(); }, {one.words}));
  }
}

TEST(LanguageModels, AMissingOrShortShardIsNamed) {
  const Altered altered("mistral");
  const std::string shard = "model-00002-of-00003.safetensors";
  std::filesystem::resize_file(altered.path(shard), 2000);
  EXPECT_TRUE(fails_with<FileError>([&] { altered.load(); }, {shard}));
  std::filesystem::remove(altered.path(shard));
  EXPECT_TRUE(fails_with<FileError>([&] { altered.load(); }, {shard}));
}

TEST(LanguageModels, PerplexityCountsEveryTokenButTheFirstOnce) {
  const Altered altered("llama");
  altered.set("config.json", {{"max_position_embeddings", 8}});
  const LanguageModel model = altered.load();
  const std::string text = "Two windows.";
  const Tensor ids(model.tokenizer().encode(text), {1, 12});
  double total = 0;
  for (const auto& [start, stop] : {std::pair(0, 8), {7, 12}}) {
    total += logit_cross_entropy(model(slice(ids, 1, {start, stop - 1})),
                                 slice(ids, 1, {start + 1, stop}), {.agg = sum})
                 .item<double>();
  }
  const PerplexityScore score = measure_perplexity(model, altered.write("text.txt", text));
  EXPECT_EQ(score.tokens, 11);
  EXPECT_NEAR(std::log(score.perplexity), total / 11, 1e-5);
}

}  // namespace
}  // namespace ferry::testing
