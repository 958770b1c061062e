#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/settings.hpp"

namespace ferry::text {

/// Turns tokens into text, one at a time. It remembers what it has been given, so each text takes a
/// copy of a decoder that has been given nothing.
class Decoder {
 public:
  using Take = std::function<void(std::string_view)>;
  /// Passes on what a token becomes. Given no token, it passes on what it has held back.
  using Step = std::function<void(std::optional<std::string_view>, const Take&)>;

  /// With `cleans_up`, the spaces that WordPiece leaves before punctuation are taken out of the
  /// joined text, as by Transformers' "clean_up_tokenization_spaces".
  Decoder(const Settings& stage, bool cleans_up);

  /// Each appends whole characters to `text`.
  void push(std::string_view token, std::string& text) { push_from(0, token, text); }
  void finish(std::string& text);

 private:
  void push_from(size_t step, std::optional<std::string_view> token, std::string& text);

  std::vector<Step> steps_;
};

}  // namespace ferry::text
