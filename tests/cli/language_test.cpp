// The commands and the C API for language models.

#include <dlpack/dlpack.h>
#include <ferry/ferry.h>

#include <ferry/numpy.hpp>

#include "command.hpp"

namespace ferry::testing {
namespace {

class Language : public Command {
 protected:
  Language() {
    std::filesystem::create_directory_symlink(beside_program("fixtures/language"),
                                              scratch.path("m"));
  }
};

TEST_F(Language, GeneratePrintsWhatItsJsonHolds) {
  const std::string command =
      "generate m/llama --device cpu --max-tokens 9 --temperature 1 --seed 4 ";
  const Json result = json_of(command + "'<|end|>' --system S");
  EXPECT_EQ(result["ids"].size(), 9);
  EXPECT_EQ(std::ranges::count(result["prompt_ids"].get<std::vector<int>>(), 0), 2);
  EXPECT_GT(result["ms_per_token"], 0);
  EXPECT_EQ(ferry(command + "'<|end|>' --system S").out, result["text"].get<std::string>() + "\n");
  scratch.write("prompt", "abc");
  EXPECT_EQ(json_of(command + "--raw < prompt")["prompt_ids"].size(), 3);
  EXPECT_EQ(ferry(command + "a --top-p 2").status, 2);
  EXPECT_THAT(ferry(command + "\"$(printf '\\377')\"").err, HasSubstr("UTF-8"));
}

TEST_F(Language, EmbedTakesTextsOrAFile) {
  const Json result = json_of("embed m/sentences a bc --device cpu");
  EXPECT_EQ(result["ids"][1].size(), 2);
  scratch.write("texts", "a\r\nbc\r\n");
  EXPECT_EQ(json_of("embed m/sentences --file texts --out e.npy --device cpu"), result);
  EXPECT_EQ(read_npy(scratch.path("e.npy")).shape(), Shape({2, 8}));
  EXPECT_EQ(ferry("embed m/sentences").status, 2);
}

TEST_F(Language, AFineTunedRunIsResumedAndEvaluated) {
  scratch.write("a.jsonl", "{\"text\": \"one\"}\n{\"text\": \"two\"}\n{\"text\": \"three\"}\n");
  const Json run = json_of("train a.jsonl --model m/llama --lora 2 --lr 0.01 --device cpu");
  EXPECT_EQ(run["saved"], "runs/lora-1/adapter_model.safetensors");
  EXPECT_GT(run["epochs"][2]["test_loss"], 0);
  EXPECT_EQ(json_of("train --model m/llama --resume --epochs 9 --device cpu")["epochs"].size(), 9);
  EXPECT_LT(json_of("evaluate runs/lora-1 a.jsonl --device cpu")["perplexity"],
            json_of("evaluate m/llama a.jsonl --device cpu")["perplexity"]);
  EXPECT_EQ(ferry("train a.jsonl --model m/llama").status, 2);
}

TEST_F(Language, AnAdapterStaysWithItsBasesCommit) {
  const auto publish = [&](const std::string& model, const std::string& commit) {
    const std::string repository = "hub/models--some--llama/";
    scratch.write(repository + "refs/main", commit);
    std::filesystem::create_directories(scratch.path(repository + "snapshots"));
    std::filesystem::copy(scratch.path("m/" + model),
                          scratch.path(repository + "snapshots/" + commit));
  };
  const auto offline = [&](const std::string& arguments) {
    return ferry(arguments + " --device cpu --json", "HF_HUB_CACHE=hub HF_HUB_OFFLINE=1");
  };
  scratch.write("a.jsonl", R"({"text": "A ferry"})");
  publish("llama", std::string(40, 'a'));
  ASSERT_EQ(offline("train a.jsonl --model some/llama --lora 2 --out run").status, 0);
  const Json before = offline("evaluate run a.jsonl").json();
  publish("gpt2", std::string(40, 'b'));
  EXPECT_EQ(offline("evaluate run a.jsonl").json()["loss"], before.at("loss"));
  EXPECT_EQ(offline("train --resume --out run --epochs 4").status, 0);
}

TEST_F(Language, TheCApiStreamsCancelsAndEmbeds) {
  ferry_language_model* model = nullptr;
  const std::string folder = scratch.path("m/llama");
  EXPECT_NE(ferry_language_model_load(folder.c_str(), R"({"devise": "cpu"})", &model), FERRY_OK);
  EXPECT_THAT(ferry_error_message(), HasSubstr("devise"));
  ASSERT_EQ(ferry_language_model_load(folder.c_str(), R"({"device": "cpu"})", &model), FERRY_OK);

  const char* result = nullptr;
  ASSERT_EQ(ferry_generate(model, R"({"prompts": ["a", "bc"], "max_tokens": 7})", nullptr, nullptr,
                           &result),
            FERRY_OK);
  EXPECT_EQ(Json::parse(result)[1]["ids"],
            json_of("generate m/llama bc --max-tokens 7 --device cpu")["ids"]);
  std::string streamed;
  const auto take = [](size_t, const char* text, size_t bytes, void* context) {
    return static_cast<std::string*>(context)->append(text, bytes).size() > 3 ? 1 : 0;
  };
  ASSERT_EQ(ferry_generate(model, R"({"messages": [{"role": "user", "content": "a"}]})", take,
                           &streamed, &result),
            FERRY_OK);
  EXPECT_EQ(Json::parse(result)["text"], streamed);
  EXPECT_EQ(Json::parse(result)["finish"], "cancelled");
  EXPECT_NE(ferry_generate(model, "{}", nullptr, nullptr, &result), FERRY_OK);

  const char* texts[] = {"a", "bc", "def"};
  DLManagedTensor* embeddings = nullptr;
  ASSERT_EQ(ferry_embed(model, texts, 3, &embeddings), FERRY_OK);
  EXPECT_EQ(embeddings->dl_tensor.shape[0], 3);
  embeddings->deleter(embeddings);
  ferry_language_model_free(model);
}

}  // namespace
}  // namespace ferry::testing
