#pragma once

// Text to token ids and back, and chat templates, from the files that Hugging Face publishes.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/error.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct EncodeOptions {
  bool add_special_tokens = true;  ///< The post-processor's, such as BOS or [CLS].
  bool parse_special = false;      ///< Whether "<|im_end|>" in the text is that token.
  /// The most ids to give. The text's tokens are cut, and the post-processor's are kept.
  std::optional<int64_t> max_length = {};
};

struct DecodeOptions {
  bool skip_special_tokens = true;
};

struct TokenPair {
  std::vector<int64_t> ids, type_ids;
};

struct ChatMessage {
  std::string role, content;
};

struct ChatOptions {
  bool add_generation_prompt = true;  ///< Whether to end with the start of the assistant's turn.
  /// What a template takes for the present, if it prints the date. By default the local time.
  std::optional<std::chrono::local_seconds> now = {};
};

/// A cheap, immutable handle, which many threads may use at once. Text that is not UTF-8 is an
/// error.
class Tokenizer {
 public:
  std::vector<int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Two texts as one input, as a cross-encoder takes them. With `max_length`, the longer is cut
  /// first.
  TokenPair encode_pair(std::string_view first, std::string_view second,
                        const EncodeOptions& options = {}) const;
  /// Always valid UTF-8: bytes that make no character become U+FFFD. An id outside the vocabulary
  /// gives no text.
  std::string decode(const std::vector<int64_t>& ids, const DecodeOptions& options = {}) const;

  /// One more than the largest id, added tokens included.
  int64_t vocabulary_size() const;
  /// The id of a token, spelled as in tokenizer.json.
  std::optional<int64_t> id_of(std::string_view token) const;
  std::optional<int64_t> eos_id() const;

  bool has_chat_template() const;
  /// The conversation as text, for reading. Give a model `encode_chat`'s ids, since this text no
  /// longer says which parts came from the messages.
  std::string render_chat(const std::vector<ChatMessage>& messages,
                          const ChatOptions& options = {}) const;
  /// Only the template's own text can make a special token. What comes from a message stays text.
  std::vector<int64_t> encode_chat(const std::vector<ChatMessage>& messages,
                                   const ChatOptions& options = {}) const;

 private:
  struct Parts;
  friend class TextStream;
  friend Tokenizer load_tokenizer(const std::string& folder);

  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Reads the folder's tokenizer.json and, if they are there, its tokenizer_config.json,
/// special_tokens_map.json and chat_template.jinja. What ferry does not implement is a FileError.
Tokenizer load_tokenizer(const std::string& folder);

/// Decodes tokens as they come, in whole characters, at a constant cost for each. The pieces,
/// joined, are the text that the tokens add after those of `context`.
class TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer, const std::vector<int64_t>& context = {},
                      const DecodeOptions& options = {});
  TextStream(const TextStream& other);
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream other) noexcept;
  ~TextStream();

  /// The text that this token completes, which may be none.
  std::string push(int64_t id);
  /// What was held back, such as U+FFFD for a character that was begun and never ended.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferry
FERRY_EXPORT_END
