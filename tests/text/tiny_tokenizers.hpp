#pragma once

// Tokenizers that are small enough to follow by hand.

#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>

#include "ferry/tokenizer.hpp"

namespace ferry::testing {

using Json = nlohmann::json;
using Ids = std::vector<int64_t>;
using Strings = std::vector<std::string>;

/// As GPT-2's. The id of a byte is its value. The special tokens are <|start|> and <|end|>.
Json byte_level_json();
/// As Llama 2's, with the special tokens <unk>, <s> and </s>. The id of a byte is its value plus 3.
Json byte_fallback_json();
/// As BERT's, without letter case.
Json wordpiece_json();

/// Gives a token the next id.
void add_to_vocabulary(Json& json, const std::string& token);
/// "a b" merges a and b, and adds what they make to the vocabulary.
void add_merges(Json& json, const Strings& merges);

/// `files` are those beside tokenizer.json, by name.
Tokenizer load(const Json& json, const std::map<std::string, std::string>& files = {});
Tokenizer with_template(const std::string& source, const Json& json = byte_level_json());

Ids ids_of(const Tokenizer& tokenizer, const Strings& tokens);
std::string repeated(const std::string& text, int times);

template <class Kind = FileError>
auto fails_with(const std::string& part) {
  return ::testing::ThrowsMessage<Kind>(::testing::HasSubstr(part));
}

}  // namespace ferry::testing
