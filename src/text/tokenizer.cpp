#include "ferry/tokenizer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "text/template/chat_template.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace ferry {

struct Tokenizer::Parts {
  Parts(std::string from, const std::string& path, const text::TokenizerConfig& config)
      : folder(std::move(from)), pipeline(path, text::read_text_file(path), config) {
    if (const auto& source = config.chat_template) {
      chat_template.emplace(source->path, source->text, pipeline.named_tokens());
    }
  }

  text::Ids encode(std::string_view input, std::string_view what,
                   const EncodeOptions& options) const {
    text::check_utf8(input, what);
    return pipeline.encode({input, !options.parse_special});
  }

  text::MarkedText render(const std::vector<ChatMessage>& messages,
                          const ChatOptions& options) const {
    if (chat_template) return chat_template->render(messages, options);
    throw Error(fmt::format(
        "{} has no chat template, in chat_template.jinja or in tokenizer_config.json. Give the "
        "model plain text, or use one that was tuned for chat.",
        folder));
  }

  std::string folder;
  text::Pipeline pipeline;
  std::optional<text::ChatTemplate> chat_template;
};

Tokenizer load_tokenizer(const std::string& folder) {
  const std::filesystem::path path = std::filesystem::path(folder) / "tokenizer.json";
  if (std::error_code fault; !exists(path, fault) && !fault) {
    throw FileError(
        is_directory(path.parent_path(), fault)
            ? fmt::format("{} has no tokenizer.json. If it has only vocab.txt, vocab.json or "
                          "tokenizer.model, Transformers' save_pretrained will write one.",
                          folder)
            : fmt::format("{} is not a folder. Give the folder that holds tokenizer.json.",
                          folder));
  }
  return Tokenizer(std::make_shared<Tokenizer::Parts>(folder, path, text::read_config(folder)));
}

std::vector<int64_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return parts_->pipeline.post_processor()(parts_->encode(text, "The text", options), {}, options)
      .ids;
}

TokenPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                 const EncodeOptions& options) const {
  return parts_->pipeline.post_processor()(parts_->encode(first, "The first text", options),
                                           parts_->encode(second, "The second text", options),
                                           options);
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids, const DecodeOptions& options) const {
  TextStream stream(*this, {}, options);
  std::string text;
  for (const int64_t id : ids) text += stream.push(id);
  return text += stream.finish();
}

int64_t Tokenizer::vocabulary_size() const { return parts_->pipeline.vocabulary_size(); }

std::optional<int64_t> Tokenizer::id_of(std::string_view token) const {
  return parts_->pipeline.id_of(token);
}

std::optional<int64_t> Tokenizer::eos_id() const {
  const auto& names = parts_->pipeline.named_tokens();
  const auto eos = names.find("eos_token");
  return eos == names.end() ? std::nullopt : id_of(eos->second);
}

bool Tokenizer::has_chat_template() const { return parts_->chat_template.has_value(); }

std::string Tokenizer::render_chat(const std::vector<ChatMessage>& messages,
                                   const ChatOptions& options) const {
  return std::string(parts_->render(messages, options).view());
}

std::vector<int64_t> Tokenizer::encode_chat(const std::vector<ChatMessage>& messages,
                                            const ChatOptions& options) const {
  return parts_->pipeline.encode(parts_->render(messages, options));
}

struct TextStream::State {
  Tokenizer tokenizer;
  DecodeOptions options;
  text::Decoder decoder;
  /// The end of the context's text, which the decoder still holds and will give out later.
  std::string owed = {};

  std::string without_context(std::string text) {
    size_t shared = std::ranges::mismatch(text, owed).in1 - text.begin();
    while (shared < text.size() && text::is_continuation(text[shared])) --shared;
    owed.erase(0, shared < text.size() ? owed.size() : shared);
    return text.erase(0, shared);
  }
};

TextStream::TextStream(Tokenizer tokenizer, const std::vector<int64_t>& context,
                       const DecodeOptions& options) {
  text::Decoder decoder = tokenizer.parts_->pipeline.new_decoder();
  state_ = std::make_unique<State>(State{std::move(tokenizer), options, std::move(decoder)});
  for (const int64_t id : context) push(id);
  text::Decoder(state_->decoder).finish(state_->owed);
}

TextStream::TextStream(const TextStream& other) : state_(std::make_unique<State>(*other.state_)) {}
TextStream::TextStream(TextStream&&) noexcept = default;

TextStream& TextStream::operator=(TextStream other) noexcept {
  state_ = std::move(other.state_);
  return *this;
}

TextStream::~TextStream() = default;

std::string TextStream::push(int64_t id) {
  std::string text;
  if (const auto token = state_->tokenizer.parts_->pipeline.token_of(id, state_->options)) {
    state_->decoder.push(*token, text);
  }
  return state_->without_context(std::move(text));
}

std::string TextStream::finish() {
  std::string text;
  state_->decoder.finish(text);
  return state_->without_context(std::move(text));
}

}  // namespace ferry
