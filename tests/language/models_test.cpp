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

TEST(LanguageModels, ASavedOneKeepsNothingOfTheModelThatItReplaces) {
  const Altered folder("llama");
  save_language_model(tiny("sentences"), folder.folder());
  EXPECT_FALSE(folder.load().tokenizer().has_chat_template());
  save_language_model(tiny("llama"), folder.folder());
  EXPECT_TRUE(is_close(TextEncoder(folder.load()).embed({"A ferry"}),
                       TextEncoder(tiny("llama")).embed({"A ferry"}), 0));

  const Scratch run;
  std::filesystem::copy(beside_program("fixtures/release_0.2/table_model.safetensors"),
                        run.path("model.safetensors"));
  EXPECT_TRUE(fails_with([&] { save_language_model(tiny("llama"), run.folder()); }, {"a run's"}));
}

TEST(LanguageModels, OtherSpellingsOfASettingMeanTheSame) {
  const Altered llama("llama"), pooled("sentences");
  Json rope = Json::parse(contents_of(llama.path("config.json")))["rope_parameters"];
  const std::string first_context = "original_max_position_embeddings";
  const Json tokens = std::exchange(rope[first_context], 4);
  llama.set("config.json",
            {{"rope_scaling", Json::object()}, {"rope_parameters", rope}, {first_context, tokens}});
  EXPECT_TRUE(is_close(llama.load()(expected("ids")), tiny("llama")(expected("ids")), 0));

  Json modules = Json::parse(contents_of(pooled.path("modules.json")));
  pooled.write("modules.json", Json({modules[0], modules[1]}).dump());
  pooled.write("1_Pooling/config.json", R"({"pooling_mode_cls_token": true})");
  EXPECT_EQ(TextEncoder(pooled.load()).embed({"a"}).shape(), Shape({1, 16}));
}

TEST(LanguageModels, ACrossEncoderReadsWhatItsTokenizerWouldGiveIt) {
  const Altered model("bert");
  for (const char* file : {"/tokenizer.json", "/tokenizer_config.json"})
    std::filesystem::copy(folder_of("sentences") + file, model.folder());
  const std::pair<std::string, std::string> pair = {"Who rows?", "The ferryman rows."};
  const auto check = [&](bool has_types) {
    const LanguageModel loaded = model.load();
    const TokenPair tokens =
        loaded.tokenizer().encode_pair(pair.first, pair.second, {.max_length = 16});
    const Tensor types = Tensor(tokens.type_ids, {1, 16});
    EXPECT_TRUE(any_of(types > 0).item<bool>());
    EXPECT_TRUE(is_close(
        TextEncoder(loaded).classify_pairs({pair}),
        loaded(Tensor(tokens.ids, {1, 16}), {.type_ids = has_types ? types : zeros_like(types)}),
        1e-5));
  };
  check(true);
  model.write("modules.json", R"([{"type": "sentence_transformers.models.Transformer"}])");
  model.write("sentence_bert_config.json",
              R"({"transformer_task": "sequence-classification", "module_output_name": "scores"})");
  model.set("tokenizer_config.json", {{"model_input_names", {"input_ids", "attention_mask"}}});
  check(false);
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
      {"llama",
       "config.json",
       {{"transformers_weights", "other.safetensors"}},
       "transformers_weights"},
      {"llama",
       "config.json",
       {{"rope_parameters", {{"full_attention", {{"rope_theta", 9}}}}}},
       "full_attention"},
      {"gpt2", "config.json", {{"num_attention_heads", 1}}, "num_attention_heads"},
      {"sentences",
       "sentence_bert_config.json",
       {{"tokenizer_args", {{"do_lower_case", true}}}},
       "tokenizer_args"},
      {"sentences",
       "config_sentence_transformers.json",
       {{"prompts", {{"q", "<|end|>"}}}, {"default_prompt_name", "q"}},
       "control tokens"},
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
