#include <future>

#include "language/generation/sampling.hpp"
#include "language/generation/transcript.hpp"
#include "tiny_models.hpp"

namespace ferry::testing {
namespace {

using language::Sampling;

Ids ids_after(const TextGenerator& generator, const Ids& ids, const GenerateOptions& options) {
  return generator.generate({ids}, options)[0].ids;
}

/// A model that never ends its text.
LanguageModel endless(const std::string& name, const Device& device = {}) {
  const Altered altered(name);
  altered.set("generation_config.json", {{"eos_token_id", nullptr}});
  return load_language_model(altered.folder(), {.device = device, .dtype = DType::f32});
}

TEST(Generation, GreedyTokensAreThoseOfTransformers) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    for (const std::string name : decoders) {
      SCOPED_TRACE(name + " on " + device.name());
      const TextGenerator generator(tiny(name, device));
      EXPECT_EQ(ids_after(generator, prompt(), {.max_tokens = 20}),
                expected(name + ".greedy").to_vector<int64_t>());
      EXPECT_EQ(ids_after(generator, prompt(), {.max_tokens = 20, .repetition_penalty = 1.5}),
                expected(name + ".penalised").to_vector<int64_t>());
    }
  }
}

TEST(Generation, EachPromptOfABatchGetsWhatItWouldAlone) {
  const Ids whole = prompt();
  const std::vector<Ids> prompts = {{whole[0]}, whole, {whole.begin(), whole.begin() + 9}};
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    // The last one's context is so short that the rows fill it at different steps.
    for (const std::string name : {"mistral", "gpt2"}) {
      const TextGenerator generator(endless(name, device));
      const GenerateOptions options = {.max_tokens = 60, .repetition_penalty = 1.2};
      const std::vector<GeneratedText> together = generator.generate(prompts, options);
      for (size_t i = 0; i < prompts.size(); ++i)
        EXPECT_EQ(together[i].ids, ids_after(generator, prompts[i], options)) << name << i;
      EXPECT_EQ(together[0].finish, FinishReason::max_tokens);
      EXPECT_EQ(together[1].finish,
                name == "gpt2" ? FinishReason::context : FinishReason::max_tokens);
    }
  }
}

TEST(Generation, LongPromptsAndGrowingCachesChooseAsTheWholeModelDoes) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const LanguageModel model = endless("qwen2", device);
    seed(1);
    Ids ids = randint(2, 258, {600}).to_vector<int64_t>();
    const Ids added = ids_after(TextGenerator(model), ids, {.max_tokens = 200});
    ids.insert(ids.end(), added.begin(), added.end() - 1);
    const Tensor logits = cpu(slice(model(Tensor(ids, {1, 799}).to(device)), 1, {.start = 599}));
    EXPECT_TRUE(is_close(take_along_axis(logits, Tensor(added, {1, 200, 1}), 2),
                         max(logits, {.axis = -1, .keep_axes = true}), 1e-4));
  }
}

TEST(Generation, ThreadsShareAGeneratorAndASeedDecidesTheText) {
  const TextGenerator generator(endless("llama"));
  const auto sampled = [&](std::optional<uint64_t> seed) {
    return ids_after(generator, prompt(), {.max_tokens = 30, .temperature = 1, .seed = seed});
  };
  const Ids first = sampled(1);
  std::future<Ids> other = std::async(std::launch::async, sampled, 1);
  EXPECT_EQ(sampled(1), first);
  EXPECT_EQ(other.get(), first);
  EXPECT_NE(sampled(2), first);
  EXPECT_NE(sampled({}), sampled({}));
}

TEST(Generation, TextIsStreamedStoppedAndCancelled) {
  const TextGenerator generator(endless("llama"));
  std::string streamed;
  GenerateOptions options = {.max_tokens = 80, .temperature = 2, .seed = 3};
  options.on_text = [&](size_t, std::string_view text) { streamed += text; };
  const GeneratedText whole = generator.complete("A ferry", options);
  EXPECT_EQ(streamed, whole.text);
  EXPECT_EQ(whole.text, tiny("llama").tokenizer().decode(whole.ids));

  const size_t letter = whole.text.find_first_of("abcdefghijklmnopqrstuvwxyz");
  options.stop = {whole.text.substr(letter, 1)};
  const GeneratedText stopped = generator.complete("A ferry", options);
  EXPECT_EQ(stopped.text, whole.text.substr(0, letter));
  EXPECT_EQ(stopped.finish, FinishReason::stop_text);

  options.stop = {};
  options.should_stop = [asked = 0]() mutable { return ++asked > 5; };
  const GeneratedText cancelled = generator.complete("A ferry", options);
  EXPECT_EQ(cancelled.ids, Ids(whole.ids.begin(), whole.ids.begin() + 5));
  EXPECT_EQ(cancelled.finish, FinishReason::cancelled);
}

TEST(Generation, WhatMayBecomeAStopIsHeldBack) {
  const Tokenizer tokenizer = tiny("llama").tokenizer();
  language::Transcript transcript(tokenizer, {}, {"abé"});
  std::vector<std::string> pieces;
  for (const int64_t id : tokenizer.encode("xabaabéy")) pieces.push_back(transcript.push(id));
  EXPECT_EQ(pieces, std::vector<std::string>({"x", "", "", "ab", "a", "", "", "", ""}));
  EXPECT_TRUE(transcript.has_stopped());
}

TEST(Generation, AnEndTokenEndsIt) {
  const Ids greedy = expected("llama.greedy").to_vector<int64_t>();
  const Altered altered("llama");
  altered.set("generation_config.json", {{"eos_token_id", {0, greedy[0]}}});
  const GeneratedText ended = TextGenerator(altered.load()).generate({prompt()})[0];
  EXPECT_EQ(ended.ids, Ids{greedy[0]});
  EXPECT_EQ(ended.text, "");
  EXPECT_EQ(ended.finish, FinishReason::end_token);
}

TEST(Generation, FaultsAreNamed) {
  const LanguageModel model = tiny("gpt2");
  const TextGenerator generator(model);
  const auto fails = [&](const Ids& ids, const GenerateOptions& options, const char* words) {
    return fails_with([&] { generator.generate({ids}, options); }, {words});
  };
  EXPECT_TRUE(fails(Ids(65, 3), {}, "has 65 tokens, and the context"));
  EXPECT_TRUE(fails({}, {}, "empty"));
  EXPECT_TRUE(fails({258}, {}, "the token 258"));
  EXPECT_TRUE(fails({3}, {.top_p = 2}, "top_p"));
  EXPECT_TRUE(fails({3}, {.stop = {"a"}}, "no tokenizer.json"));
  const Param last = trainables(model).back();
  last.set(last * nan);
  for (const double temperature : {0, 1})
    EXPECT_TRUE(fails({3}, {.temperature = temperature}, "not finite"));
  EXPECT_TRUE(fails_with([] { TextGenerator(tiny("bert")); }, {"cannot generate"}));
  const Altered altered("llama");
  altered.set("generation_config.json", {{"num_beams", 4}});
  EXPECT_TRUE(fails_with([&] { TextGenerator(altered.load()).complete("a"); }, {"num_beams = 4"}));
}

/// As Transformers' processors leave them.
std::vector<double> probabilities(const std::vector<double>& logits, const Sampling& s) {
  std::vector<double> sorted = logits, weights;
  std::ranges::sort(sorted, std::greater());
  if (s.top_k > 0) sorted.resize(s.top_k);
  const auto weight = [&](double logit) { return std::exp((logit - sorted[0]) / s.temperature); };
  double total = 0, kept = 0, least = 0;
  for (const double logit : sorted) total += weight(logit);
  for (const double logit : sorted) {
    if (kept >= s.top_p * total || weight(logit) < s.min_p) break;
    kept += weight(logit);
    least = logit;
  }
  weights.reserve(logits.size());
  for (const double logit : logits) weights.push_back(logit >= least ? weight(logit) / kept : 0);
  return weights;
}

TEST(Sampling, EvenlySpacedDrawsGiveEachTokenItsShare) {
  constexpr int64_t draws = 1000, size = 301;
  seed(2);
  const Tensor logits = 2 * randn({1, size}), uniforms = reshape(arange(draws) / draws, {draws, 1});
  on_every_target([&](const Target& target) {
    for (const Sampling& sampling : {Sampling{.temperature = 1},
                                     {.temperature = 2, .top_k = 7},
                                     {.temperature = 2, .top_k = 100, .top_p = 0.5},
                                     {.temperature = 0.7, .top_p = 0.9},
                                     {.temperature = 1, .min_p = 0.2}}) {
      const Tensor tokens =
          target.prepare(language::sample)(broadcast_to(logits.to(target.device), {draws, size}),
                                           sampling, Tensor(), uniforms.to(target.device));
      const Tensor shares = sum(cpu(tokens) == arange(size), {.axis = 0}) / draws;
      const std::vector<double> wanted = probabilities(values_of(logits), sampling);
      EXPECT_TRUE(holds(shares, wanted, 1.5 / draws));
      EXPECT_EQ(sum(where(Tensor(wanted, {size}) == 0, shares, 0)).item<double>(), 0);
    }
  });
}

}  // namespace
}  // namespace ferry::testing
