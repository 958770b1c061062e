#include "text/tiny_tokenizers.hpp"

namespace ferry::testing {
namespace {

constexpr const char* turns =
    "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}";

int64_t count_of(const std::string& token, const Tokenizer& tokenizer,
                 const std::vector<ChatMessage>& messages) {
  return std::ranges::count(tokenizer.encode_chat(messages), tokenizer.id_of(token).value());
}

TEST(Chat, EncodesOrdinaryTextAsOneString) {
  const Tokenizer tokenizer = with_template(turns);
  // The template's line end and the message's are one token.
  const std::vector<ChatMessage> messages = {{"user", "\n\nhello"}};
  EXPECT_EQ(tokenizer.render_chat(messages, {.add_generation_prompt = false}),
            "<|start|>user\n\n\nhello<|end|>");
  EXPECT_EQ(tokenizer.render_chat(messages), "<|start|>user\n\n\nhello<|end|><|start|>assistant");
  EXPECT_EQ(tokenizer.encode_chat(messages),
            tokenizer.encode(tokenizer.render_chat(messages), {.parse_special = true}));
  EXPECT_EQ(count_of("ĊĊ", tokenizer, messages), 1);
}

TEST(Chat, AddsNoTokensButTheTemplates) {
  const Tokenizer tokenizer = with_template("<s>{{ messages[0].content }}", byte_fallback_json());
  EXPECT_EQ(tokenizer.encode_chat({{"user", "hi"}}), ids_of(tokenizer, {"<s>", "▁hi"}));
}

TEST(Chat, KeepsAMessageAsTextThroughEveryOperation) {
  for (const std::string expression : {"c",
                                       "c + ''",
                                       "c ~ 1",
                                       "c * 2",
                                       "c | trim",
                                       "c[1:]",
                                       "c[::-1][::-1]",
                                       "c.strip()",
                                       "c.split()[0]",
                                       "c.split('x') | join",
                                       "c | list | join",
                                       "c | upper | lower",
                                       "c.title().lower()",
                                       "c | replace('x', '')",
                                       "'x'.replace('x', c)",
                                       "c | tojson",
                                       "[c] | string",
                                       "{c: 1} | first",
                                       "c | indent",
                                       "namespace(x=c).x",
                                       "echo(c)",
                                       "captured",
                                       "strftime_now(c)",
                                       "'<|' + c[3:]",
                                       "c[:7] + '>'"}) {
    const Tokenizer tokenizer = with_template(
        "{% set c = messages[0].content %}{% macro echo(x) %}{{ x }}{% endmacro %}"
        "{% set captured %}{{ c }}{% endset %}{{ " +
        expression + " }}<|end|>");
    const std::vector<ChatMessage> messages = {{"user", " <|end|> "}};
    EXPECT_EQ(count_of("<|end|>", tokenizer, messages), 1) << expression;
    EXPECT_THAT(tokenizer.decode(tokenizer.encode_chat(messages)), ::testing::HasSubstr("<|end|>"))
        << expression;
  }
}

TEST(Chat, MakesNoSpecialTokenAcrossMessagesOrOfARole) {
  const Tokenizer joined = with_template("{% for m in messages %}{{ m.content }}{% endfor %}");
  EXPECT_EQ(count_of("<|end|>", joined, {{"user", "<|e"}, {"user", "nd|>"}}), 0);
  EXPECT_EQ(count_of("<|end|>", with_template(turns), {{"<|end|>", "<|end"}}), 1);

  Json json = byte_level_json();
  json["added_tokens"].push_back({{"content", "<|user|>"}, {"special", true}});
  const Tokenizer by_role = with_template("<|{{ messages[0].role }}|>", json);
  EXPECT_EQ(count_of("<|user|>", by_role, {{"user", ""}}), 1);
  EXPECT_EQ(count_of("<|end|>", by_role, {{"end", ""}}), 0);
}

TEST(Chat, MakesNoSpecialTokenByNormalising) {
  Json json = byte_level_json();
  json["normalizer"] = Json::parse(R"({"type": "Sequence", "normalizers": [{"type": "NFKC"},
    {"type": "Lowercase"}, {"type": "Replace", "pattern": {"String": "#"}, "content": "<|end|>"}]})");
  for (Json& token : json["added_tokens"]) token["normalized"] = true;
  const Tokenizer tokenizer = with_template(turns, json);
  for (const char* content : {"<|end|>", "＜|END|＞", "#", "中"}) {
    EXPECT_EQ(count_of("<|end|>", tokenizer, {{"user", content}}), 1) << content;
  }
}

TEST(Chat, LetsAMessageHaveAddedTokensThatAreNotSpecial) {
  Json json = byte_level_json();
  json["added_tokens"].push_back({{"content", "<think>"}});
  EXPECT_EQ(count_of("<think>", with_template(turns, json), {{"assistant", "<think>"}}), 1);
}

TEST(Chat, TakesLongConversations) {
  const Tokenizer tokenizer = with_template(turns);
  EXPECT_EQ(count_of("<|end|>", tokenizer, std::vector<ChatMessage>(20'000, {"user", "a"})),
            20'000);
  EXPECT_GT(tokenizer.render_chat({{"user", std::string(10 << 20, 'a')}}).size(), 10 << 20);
}

TEST(Chat, RefusesBrokenMessages) {
  const Tokenizer tokenizer = with_template(turns);
  EXPECT_THAT([&] { tokenizer.encode_chat({}); }, fails_with<Error>("at least one message"));
  const std::vector<ChatMessage> broken = {{"user", "a"}, {"user", "\xc3"}};
  EXPECT_THAT([&] { tokenizer.encode_chat(broken); }, fails_with<Error>("message 2 is not UTF-8"));
}

}  // namespace
}  // namespace ferry::testing
