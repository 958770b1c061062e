// In `tokenizers`, each step maps a list of tokens to another, and some join the list into one
// token. Here that one token arrives in pieces, so the steps after a join work across pieces.

#include "text/tokenizer/stages/decoder.hpp"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "text/tokenizer/stages/byte_alphabet.hpp"
#include "text/tokenizer/stages/metaspace.hpp"
#include "text/tokenizer/stages/pattern.hpp"
#include "text/utf8.hpp"

namespace ferry::text {
namespace {

using Step = Decoder::Step;
using Take = Decoder::Take;
using Token = std::optional<std::string_view>;
using Replacement = std::pair<std::string_view, std::string_view>;

constexpr Replacement token_cleanups[] = {{" .", "."},     {" ?", "?"},           {" !", "!"},
                                          {" ,", ","},     {" ' ", "'"},          {" n't", "n't"},
                                          {" 'm", "'m"},   {" do not", " don't"}, {" 's", "'s"},
                                          {" 've", "'ve"}, {" 're", "'re"}};

/// A step that holds nothing back, and makes `change(token, is_first)` of each token.
template <class Change>
Step by_token(Change change) {
  return [change, is_first = true](Token token, const Take& take) mutable {
    if (token) take(change(*token, std::exchange(is_first, false)));
  };
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

/// A token with a character outside the byte-level alphabet, as an added one may be, is its text.
std::string bytes_of(std::string_view token) {
  std::string bytes;
  for (size_t offset = 0; offset < token.size();) {
    const auto [code, size] = character_at(token, offset);
    if (code >= byte_of_character.size() || byte_of_character[code] < 0) return std::string(token);
    bytes += static_cast<char>(byte_of_character[code]);
    offset += size;
  }
  return bytes;
}

Step byte_level() {
  return [repair = Utf8Repair(Utf8Repair::Unit::subpart)](Token token, const Take& take) mutable {
    take(token ? repair.push(bytes_of(*token)) : repair.flush());
  };
}

/// The byte that a token such as "<0x0A>" stands for.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return {};
  return static_cast<char>(byte);
}

Step byte_fallback() {
  return [repair = Utf8Repair(Utf8Repair::Unit::byte)](Token token, const Take& take) mutable {
    const std::optional<char> byte = token ? fallback_byte(*token) : std::nullopt;
    const std::string text = byte ? repair.push({&*byte, 1}) : repair.flush();
    if (!text.empty()) take(text);
    if (token && !byte) take(*token);
  };
}

Step wordpiece(const Settings& step) {
  return by_token([prefix = step["prefix"].string("##"), cleans_up = step["cleanup"].flag(true)](
                      std::string_view token, bool is_first) {
    std::string text(token);
    if (!is_first) text = token.starts_with(prefix) ? text.substr(prefix.size()) : " " + text;
    if (!cleans_up) return text;
    for (const auto& [from, to] : token_cleanups) text = replaced(text, from, to);
    return text;
  });
}

Step metaspace(const Settings& step) {
  return by_token([metaspace = Metaspace(step)](std::string_view token, bool is_first) {
    const bool was_prepended = is_first && metaspace.prepend != Metaspace::Prepend::never;
    return replaced(token, metaspace.replacement, was_prepended ? "" : " ");
  });
}

Step replace_in_tokens(const Pattern& pattern, const std::string& content) {
  return by_token([pattern, content](std::string_view token, bool /*is_first*/) {
    std::string text;
    size_t done = 0;
    pattern.each_match(token, [&](size_t begin, size_t end) {
      text.append(token.substr(done, begin - done)).append(content);
      done = end;
    });
    return text.append(token.substr(done));
  });
}

/// Holds back an end of the text that could be the start of `from`.
Step replace_in_text(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to), held = std::string()](
             Token piece, const Take& take) mutable {
    if (!piece) return take(std::exchange(held, ""));
    held += *piece;
    std::string text;
    std::string_view rest = held;
    while (!rest.empty()) {
      if (rest.starts_with(from)) {
        text += to;
        rest.remove_prefix(from.size());
      } else if (from.starts_with(rest)) {
        break;
      } else {
        text += rest.front();
        rest.remove_prefix(1);
      }
    }
    held.erase(0, held.size() - rest.size());
    take(text);
  };
}

/// Takes up to `start` copies of a character from the start, and `stop` from the end.
struct Strip {
  std::string content;
  size_t start, stop;
  std::string held = {};

  /// For a text in pieces. What could be its end is held, and at the end it is dropped.
  void operator()(Token piece, const Take& take) {
    if (!piece) return held.clear();
    for (; start > 0 && piece->starts_with(content); --start) piece->remove_prefix(content.size());
    if (!piece->empty()) start = 0;
    held += *piece;
    std::string_view text = held;
    for (size_t i = 0; i < stop && text.ends_with(content); ++i) text.remove_suffix(content.size());
    take(text);
    held.erase(0, text.size());
  }
};

Step strip(const Settings& step, bool is_joined) {
  const Strip strip = {step["content"].character(), static_cast<size_t>(step["start"].count()),
                       static_cast<size_t>(step["stop"].count())};
  if (is_joined) return strip;
  return [strip](Token token, const Take& take) {
    Strip fresh = strip;
    fresh(token, take);
  };
}

}  // namespace

Decoder::Decoder(const Settings& stage, bool cleans_up) {
  if (stage.is_null()) {
    steps_.push_back(by_token([](std::string_view token, bool is_first) {
      return std::string(is_first ? "" : " ").append(token);
    }));
  }
  GrowthLimit growth;
  std::string joiner;  // The step that joined the tokens, if one has.
  bool has_byte_runs = false;
  for (const Settings& step : steps_of(stage, "decoders")) {
    const std::string type = step["type"].string();
    const auto refuse_after = [&](std::string_view earlier) {
      throw step.error(
          fmt::format("is a {} after {}, which ferry does not implement", type, earlier));
    };
    const auto need_tokens = [&] {
      if (!joiner.empty()) refuse_after(joiner);
    };
    // ByteFallback passes on a run of bytes by characters, where `tokenizers` makes one token of
    // it.
    if (has_byte_runs && joiner.empty() && type != "Fuse" && type != "Metaspace")
      refuse_after("ByteFallback");
    if (type == "Fuse") {
      joiner = type;
    } else if (type == "ByteLevel") {
      need_tokens();
      steps_.push_back(byte_level());
      joiner = type;
    } else if (type == "ByteFallback") {
      need_tokens();
      steps_.push_back(byte_fallback());
      has_byte_runs = true;
    } else if (type == "WordPiece" || type == "Metaspace") {
      need_tokens();
      steps_.push_back(type == "WordPiece" ? wordpiece(step) : metaspace(step));
    } else if (type == "Replace") {
      const Pattern pattern(step["pattern"]);
      const std::string content = step["content"].string();
      growth.add(pattern, content, step);
      if (pattern.literal().empty()) need_tokens();
      steps_.push_back(joiner.empty() ? replace_in_tokens(pattern, content)
                                      : replace_in_text(pattern.literal(), content));
    } else if (type == "Strip") {
      steps_.push_back(strip(step, !joiner.empty()));
    } else {
      throw step["type"].unsupported(
          "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip and WordPiece");
    }
  }
  if (!cleans_up) return;
  for (const auto& [from, to] : token_cleanups) {
    // Transformers' list lacks this one.
    if (from != " do not") steps_.push_back(replace_in_text(std::string(from), std::string(to)));
  }
}

void Decoder::push_from(size_t step, Token token, std::string& text) {
  if (step == steps_.size()) return void(text += token.value_or(""));
  const auto next = [&](std::string_view part) { push_from(step + 1, part, text); };
  steps_[step](token, std::cref(next));
}

void Decoder::finish(std::string& text) {
  for (size_t step = 0; step < steps_.size(); ++step) push_from(step, {}, text);
}

}  // namespace ferry::text
