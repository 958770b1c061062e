#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/settings.hpp"

namespace ferry::text {

struct Piece {
  std::string_view text;
  bool starts_text;  ///< Nothing comes before it, not even an added token.
};

/// Cuts a text into the words that no token crosses, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  using Take = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const Take&)>;

  /// `config` is tokenizer_config.json, whose "add_prefix_space" comes before a lone ByteLevel's.
  PreTokenizer(const Settings& stage, const Settings& config);

  /// Gives `take` each word in turn. None is empty.
  void split(Piece piece, const Take& take) const { split_from(0, piece, take); }

 private:
  void split_from(size_t step, Piece piece, const Take& take) const;

  std::vector<Step> steps_;
};

}  // namespace ferry::text
