#include "support/scratch.hpp"
#include "text/tiny_tokenizers.hpp"

namespace ferry::testing {
namespace {

constexpr const char* config_file = "tokenizer_config.json";

TEST(Loading, RefusesWhatItCannotFollowByName) {
  const struct {
    const char *place, *value, *message;
  } cases[] = {
      {"/model", R"({"type": "Unigram", "vocab": [["a", -1.5]]})",
       "tokenizer.json: model is of the type \"Unigram\""},
      {"/model", R"({"vocab": {"a": 0}})", "\"WordLevel\""},
      {"/model", "null", "model is missing"},
      {"/model/dropout", "0.1", "model.dropout is 0.1, which ferry does not implement"},
      {"/model/end_of_word_suffix", R"("</w>")", "model.end_of_word_suffix"},
      {"/model/fuse_unk", "1", "model.fuse_unk should be true or false, but is 1"},
      {"/model/vocab/a", "-1", "no valid id for the token \"a\""},
      {"/model/vocab/a", "2000000000", "gives \"a\" the id 2000000000"},
      {"/model/merges/0", R"("a b c")", "not two tokens"},
      {"/model/merges/0", R"(["a"])", "not two tokens"},
      {"/model/merges/0", R"("a b")", "needs the token \"ab\""},
      {"/version", R"("2.0")", "version is \"2.0\""},
      {"/normalizer", R"({"type": "Sequence", "normalizers": [{"type": "Precompiled"}]})",
       "normalizer.normalizers[0].type is \"Precompiled\""},
      {"/normalizer", R"({"type": "Replace", "pattern": {"Regex": "("}, "content": ""})",
       "not a valid regular expression"},
      {"/normalizer", R"({"type": "Replace", "pattern": {"Regex": "\\h"}, "content": ""})",
       "uses \"\\h\""},
      {"/normalizer", R"({"type": "Replace", "pattern": {"Regex": "[a&&b]"}, "content": ""})",
       "uses \"&&\""},
      {"/pre_tokenizer/type", R"("UnicodeScripts")", "\"UnicodeScripts\""},
      {"/post_processor", R"({"type": "Other"})", "post_processor.type is \"Other\""},
      {"/post_processor", R"({"type": "BertProcessing", "cls": ["a", 999], "sep": ["b", 1]})",
       "adds the id 999"},
      {"/decoder/type", R"("CTC")", "decoder.type is \"CTC\""},
      {"/decoder", R"({"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "WordPiece"}]})",
       "WordPiece after Fuse"},
  };
  for (const auto& row : cases) {
    Json json = byte_level_json();
    json[Json::json_pointer(row.place)] = Json::parse(row.value);
    EXPECT_THAT([&] { load(json); }, fails_with(row.message));
  }
}

TEST(Loading, RefusesReplacementsThatMultiplyTheText) {
  Json json = byte_level_json();
  const Json doubling = {{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  json["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::vector(30, doubling)}};
  EXPECT_THAT([&] { load(json); }, fails_with("times as long"));
}

TEST(Loading, NamesTheFileThatIsMissingOrBroken) {
  const Scratch scratch;
  const auto loading = [&] { load_tokenizer(scratch.folder()); };
  EXPECT_THAT([&] { load_tokenizer(scratch.path("absent")); },
              fails_with("absent is not a folder"));
  EXPECT_THAT(loading, fails_with("has no tokenizer.json"));
  scratch.write("tokenizer.json", byte_level_json().dump().substr(0, 900));
  EXPECT_THAT(loading, fails_with("tokenizer.json is cut short"));
  scratch.write("tokenizer.json", "<!DOCTYPE html><html>");
  EXPECT_THAT(loading, fails_with("HTML"));
  scratch.write("tokenizer.json", "{\"a\":" + std::string(100'000, '['));
  EXPECT_THAT(loading, fails_with("nests more than"));
  scratch.write(config_file, "{");
  EXPECT_THAT(loading, fails_with("tokenizer_config.json is cut short"));
}

TEST(Loading, FindsTheEndToken) {
  const auto eos = [](const std::map<std::string, std::string>& files) {
    return load(byte_fallback_json(), files).eos_id();
  };
  const std::pair older_file = {"special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})"};
  EXPECT_EQ(eos({}), std::nullopt);
  EXPECT_EQ(eos({{config_file, R"({"eos_token": "</s>"})"}}), 2);
  EXPECT_EQ(eos({{config_file, R"({"eos_token": "</s>"})"}, older_file}), 1);
  EXPECT_EQ(
      eos({{config_file, R"({"eos_token": "</s>", "added_tokens_decoder": {}})"}, older_file}), 2);
  EXPECT_EQ(eos({{config_file, R"({"tokenizer_class": "LlamaTokenizerFast"})"}}), 2);
  EXPECT_EQ(eos({{config_file, R"({"tokenizer_class": "LlamaTokenizer", "eos_token": null})"}}),
            std::nullopt);
  EXPECT_EQ(eos({{"config.json", R"({"model_type": "llama"})"}}), 2);
}

TEST(Loading, AddsTheTokensOfTheConfig) {
  const int64_t next = load(byte_level_json()).vocabulary_size();
  const Tokenizer tokenizer = load(byte_level_json(), {{config_file, R"({
    "added_tokens_decoder": {"1000": {"content": "<b>", "special": true}, "999": {"content": "<a>"}},
    "pad_token": "<pad>", "additional_special_tokens": ["<more>"]})"}});
  const Ids ids = tokenizer.encode("<a><b><pad><more>", {.parse_special = true});
  EXPECT_EQ(ids, (Ids{next, next + 1, next + 2, next + 3}));
  EXPECT_EQ(tokenizer.decode(ids), "<a>");
}

TEST(Loading, LetsTheConfigSetCaseAndPrefixSpace) {
  EXPECT_EQ(load(wordpiece_json(), {{config_file, R"({"do_lower_case": false})"}}).encode("A"),
            (Ids{1, 0, 2}));
  EXPECT_EQ(load(byte_level_json(), {{config_file, R"({"add_prefix_space": true})"}}).encode("a"),
            (Ids{' ', 'a'}));
}

TEST(Loading, FindsTheChatTemplate) {
  const auto rendered = [](const std::map<std::string, std::string>& files) {
    return load(byte_level_json(), files).render_chat({{"user", ""}});
  };
  const std::pair config = {config_file,
                            R"({"chat_template": "{{ eos_token }}", "eos_token": "<|end|>"})"};
  EXPECT_EQ(rendered({config}), "<|end|>");
  EXPECT_EQ(rendered({config, {"chat_template.jinja", "file\n"}}), "file");
  EXPECT_EQ(rendered({{config_file, R"({"chat_template": [
    {"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]})"}}),
            "b");
  EXPECT_FALSE(load(byte_level_json()).has_chat_template());
  EXPECT_THAT([&] { rendered({}); }, fails_with<Error>("has no chat template"));
}

TEST(Loading, LeavesABrokenTemplateUntilItIsUsed) {
  for (const char* source : {"{% if %}", "\xff"}) {
    const Tokenizer tokenizer = with_template(source);
    EXPECT_TRUE(tokenizer.has_chat_template());
    EXPECT_EQ(tokenizer.encode("a"), Ids{'a'});
    EXPECT_THAT([&] { tokenizer.encode_chat({{"user", ""}}); }, fails_with("chat_template.jinja"));
  }
}

}  // namespace
}  // namespace ferry::testing
