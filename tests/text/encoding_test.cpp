#include <random>
#include <thread>

#include "text/tiny_tokenizers.hpp"

namespace ferry::testing {
namespace {

void expect_tokens(const Tokenizer& tokenizer, const std::string& text, const Strings& tokens,
                   const EncodeOptions& options = {.add_special_tokens = false}) {
  EXPECT_EQ(tokenizer.encode(text, options), ids_of(tokenizer, tokens)) << text;
}

/// The words of a text, each followed by "|". Any that is not among `words` is "[UNK]".
std::string words_of(const std::string& pre_tokenizer, const std::string& text,
                     const Strings& words) {
  Json json = {{"model", {{"type", "WordPiece"}}}, {"pre_tokenizer", Json::parse(pre_tokenizer)}};
  add_to_vocabulary(json, "[UNK]");
  for (const std::string& word : words) add_to_vocabulary(json, word);
  const Tokenizer tokenizer = load(json);
  std::string found;
  for (const int64_t id : tokenizer.encode(text)) found += tokenizer.decode({id}) + "|";
  return found;
}

TEST(Bpe, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = load(byte_level_json());
  expect_tokens(tokenizer, "hello hello", {"hello", "Ġhello"});
  expect_tokens(tokenizer, "ell", {"e", "ll"});
  expect_tokens(tokenizer, "aaaaaaa", {"aaaa", "aa", "a"});
  expect_tokens(tokenizer, "a   hello", {"a", "ĠĠ", "Ġhello"});
  expect_tokens(tokenizer, "", {});
  EXPECT_EQ(tokenizer.encode("é"), (Ids{0xc3, 0xa9}));
}

TEST(Bpe, LongWordsMergeAsByDefinition) {
  // Merges that use a token may rank before the one that makes it.
  Strings merges = {"a b", "b a", "a a", "ab a", "a ba", "b b", "ab ab", "ba b", "aa b", "bb aba"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    std::ranges::shuffle(merges, random);
    Json json = byte_level_json();
    json["model"]["merges"] = Json::array();
    add_merges(json, merges);
    Strings tokens;
    std::string word;
    for (int i = 0; i < 15 * trial; ++i) word += tokens.emplace_back(random() % 2 == 0 ? "a" : "b");
    for (size_t rank = 0; rank < merges.size();) {
      const auto pair = std::ranges::adjacent_find(
          tokens, [&](const std::string& left, const std::string& right) {
            return (left + " ").append(right) == merges[rank];
          });
      rank = pair == tokens.end() ? rank + 1 : 0;
      if (pair == tokens.end()) continue;
      pair[0] += pair[1];
      tokens.erase(pair + 1);
    }
    expect_tokens(load(json), word, tokens);
  }
}

TEST(Bpe, TakesMergesAsPairs) {
  Json json = byte_level_json();
  json["model"]["merges"] = Json::parse(R"([["e", "l"], ["l", "l"]])");
  expect_tokens(load(json), "ell", {"el", "l"});
}

TEST(Bpe, IgnoresMergesForAWholeWordIfTold) {
  Json json = byte_level_json();
  add_to_vocabulary(json, "yell");
  expect_tokens(load(json), "yell", {"y", "e", "ll"});
  json["model"]["ignore_merges"] = true;
  expect_tokens(load(json), "yell", {"yell"});
}

TEST(Bpe, FallsBackToBytesOrToTheUnknownToken) {
  Json json = byte_fallback_json();
  expect_tokens(load(json), "hi é", {"<s>", "▁hi", "▁", "<0xC3>", "<0xA9>"}, {});
  json["model"]["byte_fallback"] = false;
  expect_tokens(load(json), "éxhix", {"▁", "<unk>", "hi", "<unk>"});
  json["model"]["fuse_unk"] = false;
  expect_tokens(load(json), "éx", {"▁", "<unk>", "<unk>"});
  json["model"]["unk_token"] = "<absent>";
  EXPECT_THAT([&] { load(json).encode("x"); }, fails_with("model.unk_token is needed"));
}

TEST(WordPiece, TakesTheLongestPieceFirst) {
  const Tokenizer tokenizer = load(wordpiece_json());
  expect_tokens(tokenizer, "Unhappy CAFÉs!", {"unh", "##appy", "cafe", "##s", "!"});
  expect_tokens(tokenizer, "a中b\u200b\tcafex", {"a", "中", "b", "[UNK]"});
  expect_tokens(tokenizer, "cafe" + repeated("s", 9), {"[UNK]"});
}

TEST(Normalizers, RewriteTheText) {
  const struct {
    const char *normalizer, *text, *normal;
  } cases[] = {
      {R"({"type": "NFC"})", "a\u0307\u0323 \u1112\u1161\u11ab 가\u11a7 \u0958",
       "\u1ea1\u0307 한 가\u11a7 \u0915\u093c"},
      {R"({"type": "NFC"})", "a\u0305\u0301", "a\u0305\u0301"},
      {R"({"type": "NFD"})", "\u00e9\u0323ﬁ", "e\u0323\u0301ﬁ"},
      {R"({"type": "NFKC"})", "ﬁe\u0301²", "fi\u00e92"},
      {R"({"type": "NFKD"})", "ﬁ\u00e9", "fie\u0301"},
      {R"({"type": "Lowercase"})", "AİΣ", "ai\u0307σ"},
      {R"({"type": "StripAccents"})", "e\u0301\u00e9", "e\u00e9"},
      {R"({"type": "Strip", "strip_left": true, "strip_right": false})", "\u3000 a ", "a "},
      {R"({"type": "Replace", "pattern": {"Regex": "\\s+"}, "content": "_"})", "a \n\u180eb",
       "a_\u180eb"},
      {R"({"type": "Replace", "pattern": {"Regex": "x*"}, "content": "-"})", "axé", "-a-é-"},
      {R"({"type": "Replace", "pattern": {"Regex": "\\w"}, "content": "-"})", "e\u0301½⅓", "---⅓"},
      {R"({"type": "BertNormalizer", "lowercase": false})", "É\x01\u00a0中", "É  中 "},
  };
  for (const auto& [normalizer, text, normal] : cases) {
    Json json = byte_level_json();
    json["normalizer"] = Json::parse(normalizer);
    const Tokenizer tokenizer = load(json);
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), normal) << normalizer;
  }
}

TEST(PreTokenizers, CutTheText) {
  const auto split = [](const std::string& behavior, const std::string& invert = "false") {
    return R"({"type": "Split", "pattern": {"String": "-"}, "behavior": ")" + behavior +
           R"(", "invert": )" + invert + "}";
  };
  const struct {
    std::string pre_tokenizer, text;
    Strings words;
  } cases[] = {
      {split("Removed"), "-a--b", {"a", "b"}},
      {split("Removed", "true"), "-a--b", {"-", "-", "-"}},
      {split("Isolated"), "-a--b", {"-", "a", "-", "-", "b"}},
      {split("MergedWithPrevious"), "-a--b", {"-", "a-", "-", "b"}},
      {split("MergedWithNext"), "-a--b", {"-a", "-", "-b"}},
      {split("Contiguous"), "-a--b", {"-", "a", "--", "b"}},
      {R"({"type": "Digits", "individual_digits": true})", "a12½", {"a", "1", "2", "½"}},
      {R"({"type": "Digits"})", "a12b", {"a", "12", "b"}},
      {R"({"type": "Whitespace"})", "a_1?! é", {"a_1", "?!", "é"}},
      {R"({"type": "WhitespaceSplit"})", "a?\u3000b", {"a?", "b"}},
      {R"({"type": "Punctuation"})", "a$¿€b", {"a", "$", "¿", "€b"}},
      {R"({"type": "CharDelimiterSplit", "delimiter": "é"})", "aéb", {"a", "b"}},
      {R"({"type": "Metaspace", "replacement": "_"})", "a  b", {"_a", "_", "_b"}},
      {R"({"type": "Metaspace", "replacement": "_", "prepend_scheme": "never", "split": false})",
       "a b",
       {"a_b"}},
      {R"({"type": "ByteLevel"})", "it's  12", {"Ġit", "'s", "Ġ", "Ġ12"}},
  };
  for (const auto& [pre_tokenizer, text, words] : cases) {
    std::string expected;
    for (const std::string& word : words) expected += word + "|";
    EXPECT_EQ(words_of(pre_tokenizer, text, words), expected) << pre_tokenizer;
  }
}

TEST(PreTokenizers, MetaspaceMayMarkOnlyTheStartOfTheText) {
  Json json = byte_fallback_json();
  json["normalizer"] = nullptr;
  json["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", "first"}};
  expect_tokens(load(json), "hi</s>hi", {"<s>", "▁hi", "</s>", "hi"}, {.parse_special = true});
}

TEST(AddedTokens, FollowTheirFlags) {
  Json json = byte_level_json();
  json["normalizer"] = {{"type", "Lowercase"}};
  json["added_tokens"] = Json::parse(R"([
    {"content": "<l>", "lstrip": true}, {"content": "<r>", "rstrip": true}, {"content": "<r>>"},
    {"content": "ox", "single_word": true}, {"content": "Any"}, {"content": "XY", "normalized": false}])");
  const Tokenizer tokenizer = load(json);
  expect_tokens(tokenizer, "a \n<l> <r> \nb<r>>", {"a", "<l>", "Ġ", "<r>", "b", "<r>>"});
  expect_tokens(tokenizer, "ox,box", {"ox", ",", "b", "o", "x"});
  expect_tokens(tokenizer, "aNY XYxy", {"Any", "Ġ", "XY", "x", "y"});
  EXPECT_EQ(tokenizer.id_of("<l>"), json["model"]["vocab"].size());
  EXPECT_EQ(tokenizer.vocabulary_size(), json["model"]["vocab"].size() + 6);
}

TEST(AddedTokens, SpecialOnesAreTextUnlessAskedFor) {
  Json json = byte_fallback_json();
  expect_tokens(load(json), "<s>hi", {"<s>", "<s>", "▁hi"}, {.parse_special = true});
  // Neither a merge nor a whole word may make one.
  expect_tokens(load(json), "<s>hi", {"▁", "<s", ">", "hi"});
  json["normalizer"] = nullptr;
  json["model"]["ignore_merges"] = true;
  expect_tokens(load(json), "<s>", {"<s", ">"});
  json = wordpiece_json();
  json["normalizer"] = json["pre_tokenizer"] = nullptr;
  expect_tokens(load(json), "[SEP]", {"[UNK]"});
}

TEST(PostProcessors, FramePairs) {
  const auto expect_pair = [](const Json& json, const std::string& text, const Strings& tokens,
                              const Ids& types) {
    const Tokenizer tokenizer = load(json);
    const TokenPair pair = tokenizer.encode_pair(text, text);
    EXPECT_EQ(pair.ids, ids_of(tokenizer, tokens));
    EXPECT_EQ(pair.type_ids, types);
  };
  expect_pair(byte_level_json(), "a", {"a", "a"}, {0, 1});
  expect_pair(byte_fallback_json(), "hi", {"<s>", "▁hi", "<s>", "▁hi"}, {0, 0, 1, 1});
  Json json = wordpiece_json();
  expect_pair(json, "a", {"[CLS]", "a", "[SEP]", "a", "[SEP]"}, {0, 0, 0, 1, 1});
  json["post_processor"]["type"] = "RobertaProcessing";
  expect_pair(json, "a", {"[CLS]", "a", "[SEP]", "[SEP]", "a", "[SEP]"}, Ids(6, 0));
}

TEST(PostProcessors, KeepTheirTokensWhenTheTextIsCut) {
  Json json = wordpiece_json();
  json["truncation"] = {{"max_length", 3}};
  json["padding"] = {{"strategy", {{"Fixed", 9}}}};
  const Tokenizer tokenizer = load(json);
  expect_tokens(tokenizer, "a b s", {"[CLS]", "a", "b", "s", "[SEP]"}, {});
  expect_tokens(tokenizer, "a b s", {"[CLS]", "a", "b", "[SEP]"}, {.max_length = 4});
  expect_tokens(tokenizer, "a b s", {"a"}, {.add_special_tokens = false, .max_length = 1});
  EXPECT_EQ(tokenizer.encode_pair("a a a a", "b", {.max_length = 6}).ids,
            ids_of(tokenizer, {"[CLS]", "a", "a", "[SEP]", "b", "[SEP]"}));
  EXPECT_THAT([&] { tokenizer.encode("a", {.max_length = 1}); }, fails_with<Error>("at least 2"));
  expect_tokens(load(json, {{"tokenizer_config.json", R"({"truncation_side": "left"})"}}), "a b s",
                {"[CLS]", "s", "[SEP]"}, {.max_length = 3});
}

TEST(Encoding, RefusesBrokenUtf8) {
  const Tokenizer tokenizer = load(byte_level_json());
  for (const char* text : {"a\x80", "a\xc3", "a\xc0\xaf", "a\xe0\x9f\xbf", "a\xed\xa0\x80",
                           "a\xf4\x90\x80\x80", "a\xff"}) {
    EXPECT_THAT([&] { tokenizer.encode(text); }, fails_with<Error>("at offset 1"));
    EXPECT_THAT([&] { tokenizer.encode_pair("a", text); },
                fails_with<Error>("second text is not UTF-8"));
  }
}

// In quadratic time, none of these would end.
TEST(Encoding, TakesVeryLongRuns) {
  constexpr int length = 1 << 20;
  Json json = byte_level_json();
  json["normalizer"] = {{"type", "NFC"}};
  json["pre_tokenizer"] = Json::parse(R"({"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated",
     "pattern": {"Regex": "[^\\r\\n\\p{L}]?\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
  const Tokenizer tokenizer = load(json);
  EXPECT_EQ(tokenizer.encode(std::string(length, 'a')).size(), length / 4);
  EXPECT_EQ(tokenizer.encode(std::string(length, ' ')).size(), length / 2);
  EXPECT_EQ(tokenizer.encode(repeated("\u0301\u0323", length / 4)).size(), length);
  EXPECT_EQ(load(wordpiece_json()).encode(std::string(length, 'a')), (Ids{1, 0, 2}));
}

TEST(Encoding, StopsAnExpressionThatBacktracksWithoutEnd) {
  Json json = byte_level_json();
  json["normalizer"] = {{"type", "Replace"}, {"pattern", {{"Regex", "(a|aa)+$"}}}, {"content", ""}};
  EXPECT_THAT([&] { load(json).encode(std::string(90, 'a') + "b"); }, fails_with("too costly"));
  // This only needs more stack than compiled matching has.
  EXPECT_EQ(load(json).encode("b" + std::string(50'000, 'a')), Ids{'b'});
}

TEST(Encoding, IsTheSameOnManyThreads) {
  const Tokenizer tokenizer = with_template("{{ messages[0].content }}");
  const std::string text = repeated("hello  é aaaaa\n\n", 200);
  const Ids expected = tokenizer.encode(text);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_EQ(tokenizer.encode_chat({{"user", text}}), expected);
        EXPECT_EQ(tokenizer.decode(expected), text);
      }
    });
  }
}

}  // namespace
}  // namespace ferry::testing
