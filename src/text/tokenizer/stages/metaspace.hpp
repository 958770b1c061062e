#pragma once

#include "text/tokenizer/settings.hpp"

namespace ferry::text {

/// SentencePiece's spelling of a space, whose settings a pre-tokenizer and a decoder share.
struct Metaspace {
  /// Which pieces get a space in front: none, the one that starts the text, or all.
  enum class Prepend { never, first, always };

  explicit Metaspace(const Settings& step) : replacement(step["replacement"].character()) {
    const std::string scheme = step["prepend_scheme"].string("always");
    if (scheme == "never" || !step["add_prefix_space"].flag(true)) {
      prepend = Prepend::never;
    } else if (scheme == "first") {
      prepend = Prepend::first;
    } else if (scheme != "always") {
      throw step["prepend_scheme"].unsupported("always, first and never");
    }
  }

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace ferry::text
