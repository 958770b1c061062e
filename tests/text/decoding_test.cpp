#include <random>

#include "text/tiny_tokenizers.hpp"

namespace ferry::testing {
namespace {

/// What each token gives, and then what `finish` does.
Strings streamed(const Tokenizer& tokenizer, const Ids& ids, const Ids& context = {}) {
  TextStream stream(tokenizer, context);
  Strings pieces;
  for (const int64_t id : ids) pieces.push_back(stream.push(id));
  pieces.push_back(stream.finish());
  return pieces;
}

Tokenizer tidy_wordpiece() {
  return load(wordpiece_json(),
              {{"tokenizer_config.json", R"({"clean_up_tokenization_spaces": true})"}});
}

TEST(Decoding, UndoesEncoding) {
  const std::string text =
      std::string(" hi  hello\n\t中文 👨‍👩‍👧 e\u0301 <s><|end|> <0x41>") + '\0';
  for (const Json& json : {byte_level_json(), byte_fallback_json()}) {
    const Tokenizer tokenizer = load(json);
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  }
}

TEST(Decoding, SkipsSpecialTokensAndIdsWithoutAToken) {
  const Tokenizer tokenizer = load(byte_level_json());
  const Ids ids = {'a',
                   tokenizer.id_of("<|end|>").value(),
                   -1,
                   tokenizer.vocabulary_size(),
                   (int64_t{1} << 32) + 'x',
                   'b'};
  EXPECT_EQ(tokenizer.decode(ids), "ab");
  EXPECT_EQ(tokenizer.decode(ids, {.skip_special_tokens = false}), "a<|end|>b");
}

TEST(Decoding, ReplacesBytesThatMakeNoCharacter) {
  EXPECT_EQ(load(byte_level_json()).decode({0xf0, 0x9f, 'a', 0x80, 0xed, 0xa0, 0xe4, 0xb8}),
            "\ufffda\ufffd\ufffd\ufffd\ufffd");
  const Tokenizer fallback = load(byte_fallback_json());
  EXPECT_EQ(fallback.decode(ids_of(fallback, {"<0x0A>", "<0xF0>", "<0x9F>", "hi"})),
            "\n\ufffd\ufffdhi");
}

TEST(Decoding, JoinsWordPieces) {
  const Tokenizer tokenizer = load(wordpiece_json());
  const Ids ids = tokenizer.encode("Unhappy cafe's!");
  EXPECT_EQ(tokenizer.decode(ids), "unhappy cafe ' s!");
  EXPECT_EQ(tidy_wordpiece().decode(ids), "unhappy cafe's!");
}

TEST(Decoding, RunsEachStepOnTokensOrOnTheirJoinedText) {
  const std::string strip = R"({"type": "Strip", "content": "h", "start": 1, "stop": 1})";
  const std::string replace = R"({"type": "Replace", "pattern": {"String": "ih"}, "content": "-"})";
  const auto fused = [](const std::string& step) {
    return R"({"type": "Sequence", "decoders": [{"type": "Fuse"}, )" + step + "]}";
  };
  const struct {
    std::string decoder;
    Strings tokens;
    std::string text;
  } cases[] = {
      {"null", {"hi", "▁hi"}, "hi ▁hi"},
      {R"({"type": "Metaspace", "replacement": "▁"})", {"▁hi", "▁hi"}, "hi hi"},
      {strip, {"h", "hi", "hi", "h", "h"}, "ii"},
      {fused(strip), {"h", "hi", "hi", "h", "h"}, "hihih"},
      {replace, {"hi", "hi"}, "hihi"},
      {fused(replace), {"hi", "hi"}, "h-i"},
  };
  for (const auto& [decoder, tokens, text] : cases) {
    Json json = byte_fallback_json();
    json["decoder"] = Json::parse(decoder);
    const Tokenizer tokenizer = load(json);
    EXPECT_EQ(tokenizer.decode(ids_of(tokenizer, tokens)), text) << decoder;
  }
}

TEST(TextStream, GivesEachCharacterWithItsLastByte) {
  const Strings pieces = {"\n", "", "", "中", "", "\ufffd"};
  EXPECT_EQ(streamed(load(byte_level_json()), {'\n', 0xe4, 0xb8, 0xad, 0xe4}), pieces);
  EXPECT_EQ(streamed(load(byte_fallback_json()), {'\n' + 3, 0xe7, 0xbb, 0xb0, 0xe7}), pieces);
}

TEST(TextStream, ContinuesItsContext) {
  const Tokenizer fallback = load(byte_fallback_json());
  const Ids hi = ids_of(fallback, {"▁hi"});
  EXPECT_EQ(streamed(fallback, hi, ids_of(fallback, {"<s>"})), (Strings{"hi", ""}));
  EXPECT_EQ(streamed(fallback, hi, hi), (Strings{" hi", ""}));
  const Tokenizer bytes = load(byte_level_json());
  EXPECT_EQ(streamed(bytes, {0xa9}, {'a', 0xc3}), (Strings{"é", ""}));
  EXPECT_EQ(streamed(bytes, {0xbc, 0x81}, {0xef}), (Strings{"", "！", ""}));
  EXPECT_EQ(streamed(bytes, {'b'}, {'a', 0xc3}), (Strings{"b", ""}));
}

TEST(TextStream, GoesOnApartFromItsCopy) {
  TextStream stream(load(byte_level_json()));
  stream.push(0xc3);
  TextStream copy = stream;
  EXPECT_EQ(stream.push(0xa9), "é");
  EXPECT_EQ(copy.push(0xa8), "è");
}

TEST(TextStream, AddsUpToTheTextOfAnyIds) {
  std::mt19937 random(0);
  for (const Tokenizer& tokenizer :
       {load(byte_level_json()), load(byte_fallback_json()), tidy_wordpiece()}) {
    for (int trial = 0; trial < 300; ++trial) {
      Ids all(12);
      for (int64_t& id : all) id = static_cast<int64_t>(random() % tokenizer.vocabulary_size());
      const Ids context(all.begin(), all.begin() + trial % 6),
          rest(all.begin() + trial % 6, all.end());
      std::string text = tokenizer.decode(context);
      if (!tokenizer.decode(all).starts_with(text)) continue;
      for (const std::string& piece : streamed(tokenizer, rest, context)) {
        EXPECT_NO_THROW(tokenizer.encode(piece));
        text += piece;
      }
      EXPECT_EQ(text, tokenizer.decode(all));
    }
  }
}

}  // namespace
}  // namespace ferry::testing
