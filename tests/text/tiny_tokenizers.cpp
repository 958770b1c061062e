#include "text/tiny_tokenizers.hpp"

#include <fmt/format.h>

#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

void add_special(Json& json, const Strings& tokens) {
  for (const std::string& token : tokens) {
    add_to_vocabulary(json, token);
    json["added_tokens"].push_back({{"content", token}, {"special", true}, {"normalized", false}});
  }
}

}  // namespace

void add_to_vocabulary(Json& json, const std::string& token) {
  Json& vocabulary = json["model"]["vocab"];
  vocabulary.emplace(token, vocabulary.size());
}

void add_merges(Json& json, const Strings& merges) {
  for (std::string merge : merges) {
    json["model"]["merges"].push_back(merge);
    add_to_vocabulary(json, merge.erase(merge.find(' '), 1));
  }
}

Json byte_level_json() {
  Json json = Json::parse(R"({
    "model": {"type": "BPE"},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"}})");
  int next_stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
    add_to_vocabulary(
        json, Json::parse(fmt::format(R"("\u{:04x}")", is_hidden ? next_stand_in++ : byte)));
  }
  add_merges(json,
             {"l l", "h e", "he ll", "hell o", "Ġ hello", "e l", "Ġ Ġ", "a a", "aa aa", "Ċ Ċ"});
  add_special(json, {"<|start|>", "<|end|>"});
  return json;
}

Json byte_fallback_json() {
  Json json = Json::parse(R"({
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true},
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "pair": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}},
               {"SpecialToken": {"id": "<s>", "type_id": 1}}, {"Sequence": {"id": "B", "type_id": 1}}],
      "special_tokens": {"<s>": {"ids": [1]}}},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})");
  add_special(json, {"<unk>", "<s>", "</s>"});
  for (int byte = 0; byte < 256; ++byte) add_to_vocabulary(json, fmt::format("<0x{:02X}>", byte));
  for (const char* token : {"▁", "h", "i", "<", "s", ">"}) add_to_vocabulary(json, token);
  // The last merge makes a special token, as those that are converted from SentencePiece may.
  add_merges(json, {"h i", "▁ hi", "▁ ▁", "< s", "<s >"});
  return json;
}

Json wordpiece_json() {
  Json json = Json::parse(R"({
    "model": {"type": "WordPiece", "unk_token": "[UNK]", "max_input_chars_per_word": 12},
    "normalizer": {"type": "BertNormalizer"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "decoder": {"type": "WordPiece"}})");
  add_special(json, {"[UNK]", "[CLS]", "[SEP]"});
  for (const char* token :
       {"un", "unh", "##happy", "##appy", "##s", "cafe", "a", "b", "s", "!", "'", "中"}) {
    add_to_vocabulary(json, token);
  }
  return json;
}

Tokenizer load(const Json& json, const std::map<std::string, std::string>& files) {
  const Scratch scratch;
  scratch.write("tokenizer.json", json.dump());
  for (const auto& [name, contents] : files) scratch.write(name, contents);
  return load_tokenizer(scratch.folder());
}

Tokenizer with_template(const std::string& source, const Json& json) {
  return load(json, {{"chat_template.jinja", source}});
}

Ids ids_of(const Tokenizer& tokenizer, const Strings& tokens) {
  Ids ids;
  for (const std::string& token : tokens) ids.push_back(tokenizer.id_of(token).value());
  return ids;
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace ferry::testing
