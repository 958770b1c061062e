#include "language/corpus.hpp"
#include "tiny_models.hpp"

namespace ferry::testing {
namespace {

std::string chat_line(const std::vector<std::string>& turns) {
  Json messages = Json::array();
  for (const std::string& turn : turns)
    messages.push_back(
        {{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", turn}});
  return Json({{"messages", messages}}).dump() + "\n";
}

/// The text of each passage's targets.
std::vector<std::string> learnt(const LanguageModel& model, const std::string& line) {
  const Scratch scratch;
  std::vector<std::string> texts;
  const auto examples = language::read_examples(scratch.write("a.jsonl", line), model);
  for (const language::Passage& passage : examples.at(0)) {
    Ids ids;
    for (const int64_t target : passage.targets) ids.push_back(passage.ids[target]);
    texts.push_back(model.tokenizer().decode(ids, {.skip_special_tokens = false}));
  }
  return texts;
}

using Texts = std::vector<std::string>;

TEST(Corpus, OnlyAnswersAndTheirEndsAreLearnt) {
  const std::string chat = chat_line({"Who?", "Me.", "Why?", "So.", "Bye."});
  EXPECT_EQ(learnt(tiny("llama"), chat), Texts{"Me.<|end|>So.<|end|>"});
  EXPECT_EQ(learnt(tiny("llama"), "\xef\xbb\xbf{\"text\": \"abc\"}\r\n\r\n"), Texts{"bc<|end|>"});
  const Altered altered("llama");
  altered.write("chat_template.jinja",
                "{% for m in messages %}{{ '*' if loop.last and m.role == 'assistant' }}"
                "{{ m.content }};{% endfor %}");
  EXPECT_EQ(learnt(altered.load(), chat), Texts({"*Me.;", "*So.;"}));
}

TEST(Corpus, SamplesDoNotDependOnTheDay) {
  const Altered dated("llama");
  dated.write("chat_template.jinja",
              "{% for m in messages %}{{ m.content }} {{ strftime_now('%F %T') }}{% endfor %}");
  EXPECT_EQ(learnt(dated.load(), chat_line({"When?", "On"})), Texts{"On 2025-01-01 00:00:00"});
}

TEST(Corpus, ATextThatSpellsAControlTokenStaysTextAndIsPointedOut) {
  std::string warnings;
  set_warning_handler([&](const std::string& warning) { warnings += warning; });
  const Altered base("llama");
  learnt(base.load(), R"({"text": "a<b>"})");
  EXPECT_EQ(warnings, "");
  const auto examples =
      language::read_examples(base.write("a.jsonl", R"({"text": "a<|end|>b"})"), base.load());
  set_warning_handler({});
  EXPECT_EQ(std::ranges::count(examples.at(0).at(0).ids, base.load().tokenizer().eos_id()), 1);
  EXPECT_NE(warnings.find("`messages`"), std::string::npos);
}

TEST(Corpus, OnlyMembersThatChangeNothingArePassedOver) {
  const Altered base("llama");
  base.write("chat_template.jinja",
             "{% for m in messages %}{{ m.thinking }}{{ m['name'] }}{{ m.content }}{% endfor %}");
  const auto with = [&](const Json& in_answer, const Json& in_line) {
    Json line = Json::parse(chat_line({"Who?", "Me."}));
    line["messages"][1].update(in_answer);
    line.update(in_line);
    return learnt(base.load(), line.dump());
  };
  const Json none = Json::object();
  EXPECT_EQ(
      with({{"think", 1}, {"name", ""}, {"train", true}}, {{"id", 7}, {"tools", Json::array()}}),
      Texts{"Me."});
  for (const char* name : {"thinking", "name", "function_call", "train"})
    EXPECT_TRUE(fails_with<FileError>([&] { with({{name, "x"}}, none); }, {name}));
  EXPECT_TRUE(fails_with<FileError>([&] { with(none, {{"system", "x"}}); }, {"system"}));
  EXPECT_TRUE(fails_with<FileError>([&] { with(none, {{"text", "x"}}); }, {"found both"}));

  const std::string spaced = base.write("lines", "\n{ \"text\": \"abc\" }");
  EXPECT_EQ(measure_perplexity(base.load(), spaced).tokens, 3);
}

TEST(Corpus, AllFaultsAreReportedWithTheirLines) {
  const std::string lines = "{\"text\": \"fine\"}\n{\"txt\": 1}\n{\n" +
                            chat_line({"Only a question"}) +
                            chat_line({"Long", std::string(2000, 'a')});
  EXPECT_TRUE(fails_with<FileError>([&] { learnt(tiny("llama"), lines); },
                                    {"4 lines", "line 2: expected either", "line 3 is not valid",
                                     "line 4: no message", "line 5: the conversation has"}));
}

class FineTuning : public ::testing::Test {
 protected:
  FineTuning() {
    std::string lines;
    for (int i = 0; i < 40; ++i) lines += chat_line({"Say " + std::to_string(i % 20), "Aye."});
    scratch.write("chats.jsonl", lines);
  }

  TrainRunOptions options(const std::string& out) const {
    return {.data = scratch.path("chats.jsonl"),
            .model = folder_of("llama"),
            .epochs = 4,
            .lr = 0.03,
            .deterministic = true,
            .device = "cpu",
            .out = scratch.path(out),
            .lora = 4};
  }
  std::string adapter(const std::string& out) const {
    return contents_of(scratch.path(out + "/adapter_model.safetensors"));
  }

  Scratch scratch;
};

TEST_F(FineTuning, ItLearnsAndItsFolderIsAModelWithTheLossThatItReported) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    for (const std::string quantize : {"", "q4"}) {
      TrainRunOptions given = options("run");
      given.test =
          scratch.write("test.jsonl", chat_line({"Say 99", "Aye."}) + chat_line({"Say 1", "Aye."}));
      given.device = device.name(), given.dtype = "f32", given.quantize = quantize,
      given.overwrite = true;
      const RunSummary run = train_run(given, {.on_note = [](const std::string&) {}});
      EXPECT_EQ(run.test_samples, 1);
      EXPECT_LT(run.test.loss, run.epochs[0].loss - 1);
      if (!quantize.empty()) continue;
      const LanguageModel tuned = load_language_model(given.out, {device, DType::f32});
      EXPECT_NEAR(
          measure_perplexity(tuned, scratch.write("one.jsonl", chat_line({"Say 99", "Aye."}))).loss,
          run.test.loss, 1e-4);
    }
  }
}

TEST_F(FineTuning, StoppingAndResumingGivesTheSameBits) {
  const RunSummary whole = train_run(options("whole"));
  // Each line is there twice, and its copies stay together.
  EXPECT_EQ(whole.test_samples, 4);
  // The second stop is after an epoch's last batch.
  RunCallbacks stopping = {.on_note = [](const std::string&) {}};
  stopping.should_stop = [asked = 0]() mutable { return ++asked == 3 || asked == 7; };
  EXPECT_FALSE(train_run(options("parts"), stopping).finished);
  const TrainRunOptions again = {.device = "cpu", .out = scratch.path("parts"), .resume = true};
  EXPECT_FALSE(train_run(again, stopping).finished);
  const RunSummary resumed = train_run(again, stopping);
  ASSERT_TRUE(resumed.finished);
  EXPECT_EQ(adapter("parts"), adapter("whole"));
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(resumed.epochs[i].loss, whole.epochs[i].loss);

  scratch.write("chats.jsonl", chat_line({"Other", "data"}));
  EXPECT_TRUE(fails_with([&] { train_run(again); }, {"other samples"}));
}

TEST_F(FineTuning, ABaseIsKnownByItsContentsAndNotByItsPlace) {
  train_run(options("whole"));
  TrainRunOptions first = options("parts");
  const RunCallbacks quiet = {.on_note = [](const std::string&) {}};
  const auto resume_on = [&](const std::string& model) {
    train_run({.model = model, .epochs = 4, .device = "cpu", .out = first.out, .resume = true},
              quiet);
  };
  {
    const Altered base("llama");
    first.model = base.folder(), first.epochs = 2;
    train_run(first);
    NamedTensors weights = read_safetensors(base.path("model.safetensors"));
    Tensor& changed = weights.at("model.norm.weight");
    changed = changed * 2;
    write_safetensors(base.path("model.safetensors"), weights);
    EXPECT_TRUE(fails_with([&] { resume_on(""); }, {"other weights", "--model"}));
    EXPECT_TRUE(fails_with<FileError>([&] { load_language_model(first.out, {Device()}); },
                                      {"other weights", "base_model_name_or_path"}));
  }
  EXPECT_TRUE(fails_with<FileError>([&] { load_language_model(first.out); },
                                    {first.model, "adapter_config.json"}));
  const Altered other("llama");
  other.set("config.json", {{"rms_norm_eps", 0.5}});
  EXPECT_TRUE(fails_with([&] { resume_on(other.folder()); }, {"another config"}));

  resume_on(folder_of("llama"));
  EXPECT_EQ(adapter("parts"), adapter("whole"));
  EXPECT_NO_THROW(load_language_model(first.out, {.device = Device()}));
}

/// With other paths in its settings, since those are absolute.
void copy_checkpoint(const std::string& from, const std::string& to, const Metadata& new_paths) {
  Metadata metadata = read_safetensors_metadata(from);
  std::string& settings = metadata.at("note.settings");
  for (const auto& [before, after] : new_paths)
    settings.replace(settings.find(before), before.size(), after);
  write_safetensors(to, read_safetensors(from), metadata);
}

// Run this with each release whose checkpoint differs, and keep that in tests/fixtures as it is.
TEST_F(FineTuning, DISABLED_WriteAReleasesCheckpoint) {
  TrainRunOptions given = options("run");
  given.lora = 1;
  train_run(given, {.should_stop = [asked = 0]() mutable { return ++asked == 9; }});
  copy_checkpoint(scratch.path("run/checkpoint.safetensors"), "lora_checkpoint.safetensors",
                  {{given.data, "DATA_PATH"}, {given.model, "MODEL_PATH"}});
  given.resume = true;
  for (const RunEpoch& epoch : train_run(given).epochs)
    std::printf("%.6f %.6f\n", epoch.loss, epoch.test.loss);
}

TEST_F(FineTuning, AReleasesCheckpointGoesOnAsItDid) {
  const TrainRunOptions given = options("run");
  std::filesystem::create_directory(given.out);
  // It was stopped in the middle of its second epoch.
  copy_checkpoint(beside_program("fixtures/release_0.2/lora_checkpoint.safetensors"),
                  given.out + "/checkpoint.safetensors",
                  {{"DATA_PATH", given.data}, {"MODEL_PATH", given.model}});
  const RunSummary run = train_run({.device = "cpu", .out = given.out, .resume = true},
                                   {.on_note = [](const std::string&) {}});
  const double losses[][2] = {
      {5.232104, 3.603218}, {3.018030, 2.265356}, {2.119070, 1.756339}, {1.650980, 1.462463}};
  ASSERT_EQ(run.epochs.size(), std::size(losses));
  for (size_t i = 0; i < std::size(losses); ++i) {
    EXPECT_NEAR(run.epochs[i].loss, losses[i][0], 1e-3);
    EXPECT_NEAR(run.epochs[i].test.loss, losses[i][1], 1e-3);
  }
}

TEST_F(FineTuning, WhatAUserPutsIntoTheFolderIsNeitherLostNorMisread) {
  TrainRunOptions given = options("run");
  given.epochs = 1;
  train_run(given);
  const TrainRunOptions again = {.device = "cpu", .out = given.out, .resume = true};
  const RunCallbacks quiet = {.on_note = [](const std::string&) {}};
  save_language_model(load_language_model(given.out, {Device()}), scratch.path("merged"));
  const auto put = [&](const std::string& file) {
    std::filesystem::copy(scratch.path("merged/" + file), given.out);
  };

  put("model.safetensors");
  train_run(again, quiet);
  ASSERT_TRUE(std::filesystem::exists(given.out + "/model.safetensors"));
  put("config.json");
  EXPECT_TRUE(fails_with([&] { train_run(again, quiet); }, {"pretrained model", "Move"}));
  EXPECT_TRUE(fails_with([&] { load_language_model(given.out, {Device()}); }, {"merged in"}));

  std::filesystem::remove(given.out + "/model.safetensors");
  put("tokenizer.json");
  EXPECT_TRUE(train_run(again, quiet).finished);
  given.overwrite = true;
  EXPECT_TRUE(fails_with([&] { train_run(given); }, {"tokenizer.json"}));
}

TEST_F(FineTuning, NeitherAnAdapterNorTheBaseIsLost) {
  const Altered base("llama"), other("adapter");
  TrainRunOptions given = options("");
  given.out = other.folder();
  EXPECT_TRUE(fails_with([&] { train_run(given); }, {"exists already"}));
  given.out = given.model = base.folder(), given.overwrite = true;
  EXPECT_TRUE(fails_with([&] { train_run(given); }, {"pretrained model"}));
  const Altered sharded("mistral");
  given.out = sharded.folder(), given.overwrite = false;
  EXPECT_TRUE(fails_with([&] { train_run(given); }, {"pretrained model"}));
  given = options("run"), given.hidden = {3};
  EXPECT_TRUE(fails_with([&] { train_run(given); }, {"--hidden does not go with --lora"}));
  EXPECT_TRUE(fails_with([&] { train_run({.data = given.data}); }, {"--model MODEL --lora RANK"}));
}

}  // namespace
}  // namespace ferry::testing
