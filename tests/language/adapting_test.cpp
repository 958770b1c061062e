// Quantized weights and LoRA.

#include "tensor/quantised/products.hpp"
#include "tiny_models.hpp"

namespace ferry::testing {
namespace {

TEST(Quantization, AnElementIsOffByAtMostAStepOfItsBlock) {
  seed(1);
  const Tensor matrix =
      randn({6, 70}) *
      reshape(Tensor({0., 1e-20, 1e-3, 1., 1e6, 1e30}, {6}), {6, 1}).to(DType::f32);
  const Tensor largest = max(abs(matrix), {.axis = 1, .keep_axes = true});
  for (const auto& [kind, steps] : {std::pair(Quantization::q8, 100), {Quantization::q4, 6}}) {
    const QuantizedMatrix quantized(matrix, kind);
    EXPECT_TRUE(all_of(abs(quantized.dequantized() - matrix) <= largest / steps).item<bool>());
    const Tensor some({4, 1}, {2});
    EXPECT_TRUE(is_close(quantized.rows(some), gather(quantized.dequantized(), some), 0));
    EXPECT_TRUE(fails_with([&, kind = kind] { QuantizedMatrix(matrix / 0, kind); }, {"finite"}));
  }
}

TEST(Quantization, ProductsAreThoseOfTheMatrixThatTheCodesStandFor) {
  const struct {
    int64_t rows, columns, depth, bits, block;
    bool has_zeros;
    DType dtype;
  } cases[] = {
      {1, 37, 70, 4, 32, false, DType::f32},     {3, 5, 200, 8, 32, true, DType::f32},
      {5, 37, 600, 4, 32, true, DType::f16},     {1, 2100, 2048, 4, 32, false, DType::bf16},
      {1, 1025, 8192, 8, 32, false, DType::f16}, {2, 4099, 576, 4, 128, true, DType::bf16},
      {7, 130, 48, 2, 16, true, DType::f32},     {16, 33, 96, 4, 16, false, DType::f32},
      {70, 50, 100, 4, 32, false, DType::bf16},  {16, 530, 2048, 4, 32, false, DType::bf16},
      {9, 17, 1040, 8, 16, true, DType::bf16},   {13, 64, 200, 2, 128, false, DType::f16},
      {6, 20, 70, 4, 32, false, DType::f16}};
  seed(2);
  for (const auto& one : cases) {
    SCOPED_TRACE(&one - cases);
    const int64_t blocks = (one.depth + one.block - 1) / one.block;
    const Tensor x = randn({one.rows, one.depth}).to(one.dtype);
    const BlockwiseWeights weights = {
        randint(0, 256, {one.columns, blocks, one.block * one.bits / 8}, {.dtype = DType::u8}),
        randn({one.columns, blocks}).to(DType::bf16),
        one.has_zeros ? randint(0, 4, {one.columns, blocks}, {.dtype = DType::u8}) : Tensor(),
        one.bits};
    const Tensor wanted =
        matmul(x.to(DType::f64), transpose(dequantised(weights, one.depth, DType::f64)));
    on_every_target(
        [&](const Target& target) {
          const auto placed = [&](const Tensor& t) {
            return t.has_value() ? t.to(target.device) : t;
          };
          const auto product = target.prepare(
              [&](const Tensor& a, const Tensor& codes, const Tensor& scales, const Tensor& zeros) {
                return blockwise_matmul(a, {codes, scales, zeros, one.bits}, false) + 1;
              });
          // Many rows multiply weights that are rounded as they are.
          EXPECT_TRUE(is_close(product(placed(x), placed(weights.codes), placed(weights.scales),
                                       placed(weights.zeros)),
                               wanted + 1, one.rows > 16 ? 1e-2 : 1e-5));
        },
        &one < cases + 3 ? OpenCl::run : OpenCl::skip);
  }
}

TEST(Quantization, AModelStaysNearItsOwnLogitsAndKeepsItsTies) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    for (const std::string name : {"llama", "gpt2"}) {
      const Tensor ids = expected("ids").to(device);
      const LanguageModel model =
          load_language_model(folder_of(name), {device, DType::f32, Quantization::q8});
      EXPECT_TRUE(is_close(last_three(compile(model)(ids)), expected(name + ".logits"), 0.1));
      const Scratch scratch;
      save_language_model(model, scratch.folder());
      EXPECT_FALSE(read_safetensors(scratch.path("model.safetensors")).contains("lm_head.weight"));
      EXPECT_TRUE(is_close(load_language_model(scratch.folder(), {device})(ids), model(ids), 0.05));
    }
  }
}

TEST(Lora, PeftsAdapterGivesPeftsLogitsMergedOrNot) {
  on_every_target([](const Target& target) {
    const LanguageModel tuned = with_adapter(tiny("llama", target.device), folder_of("adapter"));
    for (const LanguageModel& model : {tuned, with_merged_lora(tuned)}) {
      EXPECT_TRUE(is_close(last_three(target.prepare(model)(expected("ids").to(target.device))),
                           expected("adapter.logits"), 2e-5));
    }
  });
}

TEST(Lora, AnAdaptersFolderIsAModel) {
  const Scratch scratch;
  save_adapter(with_adapter(tiny("llama"), folder_of("adapter")), scratch.folder(),
               folder_of("llama"));
  const LanguageModel model = load_language_model(scratch.folder(), {.device = Device()});
  EXPECT_TRUE(is_close(last_three(model(expected("ids"))), expected("adapter.logits"), 2e-5));
  EXPECT_TRUE(model.tokenizer().has_chat_template());
  EXPECT_EQ(Json::parse(contents_of(scratch.path("adapter_config.json")))["task_type"],
            "CAUSAL_LM");
  EXPECT_TRUE(
      fails_with([&] { save_language_model(model, scratch.folder()); }, {"holds an adapter"}));
  scratch.write("chat_template.jinja", "{{ messages[0].content }}");
  EXPECT_TRUE(fails_with([&] { load_language_model(scratch.folder(), {.device = Device()}); },
                         {"chat template of its own"}));
}

TEST(Lora, AnAdapterOfTheBodyAloneFitsTheWholeModel) {
  const Altered altered("adapter");
  const std::string file = altered.path("adapter_model.safetensors"), body = "base_model.model.";
  const std::string whole = body + "model.";
  NamedTensors tensors;
  for (const auto& [name, tensor] : read_safetensors(file))
    tensors[body + name.substr(whole.size())] = tensor;
  write_safetensors(file, tensors);
  const auto load = [&] { return with_adapter(tiny("llama"), altered.folder()); };
  EXPECT_TRUE(is_close(last_three(load()(expected("ids"))), expected("adapter.logits"), 2e-5));

  tensors[body + "lm_head.base_layer.weight"] = ones({1});
  write_safetensors(file, tensors);
  EXPECT_TRUE(fails_with<FileError>(load, {"base_layer", "merge_and_unload"}));
}

TEST(Lora, AnAdaptersOwnPoolingComesBeforeItsBases) {
  const Altered base("sentences"), tuned("sentences");
  std::filesystem::remove(base.path("modules.json"));
  std::filesystem::remove(tuned.path("config.json"));
  std::filesystem::remove(tuned.path("model.safetensors"));
  // A new adapter changes nothing.
  save_adapter(with_lora(base.load(), {.targets = {"query"}}), tuned.folder(), base.folder());
  EXPECT_TRUE(is_close(TextEncoder(tuned.load()).embed({"A ferry", "crosses the wide river.", "é"}),
                       expected("sentences.embeddings"), 1e-5));
}

TEST(Lora, OtherMethodsAndOtherModelsAreRefused) {
  for (const Json& settings : {Json{{"use_dora", true}}, Json{{"new_config", {{"a", 1}}}},
                               Json{{"modules_to_save", {"lm_head"}}}}) {
    const Altered altered("adapter");
    altered.set("adapter_config.json", settings);
    EXPECT_TRUE(fails_with<FileError>([&] { (void)with_adapter(tiny("llama"), altered.folder()); },
                                      {settings.begin().key()}));
  }
  EXPECT_TRUE(
      fails_with([] { (void)with_adapter(tiny("gpt2"), folder_of("adapter")); }, {"no Dense"}));
  EXPECT_TRUE(
      fails_with([] { (void)with_lora(tiny("gpt2"), {.targets = {"q_proj"}}); }, {"q_proj"}));
}

TEST(Lora, GradientsOverQuantizedWeightsAreThoseOverWhatTheyStandFor) {
  on_every_target([](const Target& target) {
    seed(3);
    const Chain base = to(Chain{Dense(40, 33, {.activation = tanh}), Dense(33, 5)}, target.device);
    const Chain quantized = with_lora(with_quantized_weights(base, Quantization::q4), {.rank = 3});
    Chain plain = quantized;
    for (const int i : {0, 1}) {
      auto& layer = plain[i].as<Dense>();
      layer.weight = Param(layer.quantized.value().dequantized());
      layer.quantized.reset();
    }
    const auto trained = lora_parameters(quantized);
    ASSERT_EQ(trained.size(), 4);
    for (const auto& [path, param] : trained) param.set(0.1 * randn_like(param));
    const Tensor x = randn({4, 40}).to(target.device);
    const auto slopes = [&](const Chain& model) {
      return target.prepare([&](const Tensor& input) {
        return with_gradient([&] { return sum(square(model(input))); }, trained).gradients;
      })(x);
    };
    const Gradients found = slopes(quantized), wanted = slopes(plain);
    for (const auto& [path, param] : trained)
      EXPECT_TRUE(is_close(found[param], wanted[param], 1e-5));
  });
}

TEST(RotaryPositions, PairsTurnByTheirPositionTimesTheirFrequency) {
  const Tensor x({1.F, 2.F, 3.F, 4.F}, {1, 4}), position({2}, {1});
  const double c = std::cos(2), s = std::sin(2), slow_c = std::cos(0.2), slow_s = std::sin(0.2);
  EXPECT_TRUE(holds(RotaryPositions(4, {.base = 100})(x, position),
                    {c - 3 * s, 2 * slow_c - 4 * slow_s, 3 * c + s, 4 * slow_c + 2 * slow_s}));
  EXPECT_TRUE(holds(RotaryPositions(4, {.base = 100, .interleaved = true})(x, position),
                    {c - 2 * s, 2 * c + s, 3 * slow_c - 4 * slow_s, 4 * slow_c + 3 * slow_s}));
}

}  // namespace
}  // namespace ferry::testing
