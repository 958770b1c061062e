#include "text/tokenizer/stages/pre_tokenizer.hpp"

#include <optional>
#include <utility>

#include "text/tokenizer/stages/byte_alphabet.hpp"
#include "text/tokenizer/stages/metaspace.hpp"
#include "text/tokenizer/stages/pattern.hpp"
#include "text/unicode.hpp"

namespace ferry::text {
namespace {

using Step = PreTokenizer::Step;
using Take = PreTokenizer::Take;
/// Visits the delimiters in a text.
using Finder = std::function<void(std::string_view, const Pattern::Visit&)>;

/// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior behavior_of(const Settings& setting) {
  const std::string name = setting.string("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  throw setting.unsupported();
}

/// Whether a part of the text goes into the same piece as the part before it.
bool joins(Behavior behavior, bool follows_delimiter, bool is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous: return is_delimiter && !follows_delimiter;
    case Behavior::merged_with_next: return follows_delimiter && !is_delimiter;
    case Behavior::contiguous: return is_delimiter == follows_delimiter;
    default: return false;
  }
}

Finder matches_of(Pattern pattern) {
  return [pattern = std::move(pattern)](std::string_view text, const Pattern::Visit& visit) {
    pattern.each_match(text, visit);
  };
}

template <class Predicate>
Finder characters(Predicate is_delimiter) {
  return [is_delimiter](std::string_view text, const Pattern::Visit& visit) {
    for (size_t offset = 0; offset < text.size();) {
      const auto [code, size] = character_at(text, offset);
      if (is_delimiter(code)) visit(offset, offset + size);
      offset += size;
    }
  };
}

Finder occurrences_of(std::string_view character) {
  return characters(
      [wanted = character_at(character, 0).code](char32_t code) { return code == wanted; });
}

/// With `inverts`, the delimiters are what lies between the matches.
Step splitter(Finder find, Behavior behavior, bool inverts = false) {
  return [find = std::move(find), behavior, inverts](Piece piece, const Take& take) {
    size_t begin = 0, end = 0;
    std::optional<bool> was_delimiter;
    const auto flush = [&] {
      if (behavior != Behavior::removed || was_delimiter == false) {
        take({piece.text.substr(begin, end - begin), piece.starts_text && begin == 0});
      }
      begin = end;
    };
    const auto add_part = [&](size_t part_end, bool is_delimiter) {
      if (was_delimiter && !joins(behavior, *was_delimiter, is_delimiter)) flush();
      end = part_end;
      was_delimiter = is_delimiter;
    };
    find(piece.text, [&](size_t match_begin, size_t match_end) {
      if (end < match_begin) add_part(match_begin, inverts);
      add_part(match_end, !inverts);
    });
    if (end < piece.text.size()) add_part(piece.text.size(), inverts);
    flush();
  };
}

bool is_punctuation(char32_t code) {
  const char kind = category_of(code)[0];
  return kind == 'P' || (kind == 'S' && code < 0x80);
}

bool is_numeric(char32_t code) { return category_of(code)[0] == 'N'; }

void add_prefix_space(Piece piece, const Take& take) {
  if (piece.text.starts_with(' ')) return take(piece);
  take({std::string(" ").append(piece.text), piece.starts_text});
}

void spell_bytes(Piece piece, const Take& take) {
  std::string spelled;
  for (const unsigned char byte : piece.text) append_character(spelled, character_of_byte[byte]);
  take({spelled, piece.starts_text});
}

Step spell_spaces(const Metaspace& metaspace) {
  return [metaspace](Piece piece, const Take& take) {
    const bool wants_space = metaspace.prepend == Metaspace::Prepend::always ||
                             (metaspace.prepend == Metaspace::Prepend::first && piece.starts_text);
    const bool has_space =
        piece.text.starts_with(' ') || piece.text.starts_with(metaspace.replacement);
    std::string spelled = wants_space && !has_space ? metaspace.replacement : "";
    for (const char byte : piece.text) {
      spelled += byte == ' ' ? metaspace.replacement : std::string_view(&byte, 1);
    }
    take({spelled, piece.starts_text});
  };
}

constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace

PreTokenizer::PreTokenizer(const Settings& stage, const Settings& config) {
  const auto split_at = [&](Finder find, Behavior behavior, bool inverts = false) {
    steps_.push_back(splitter(std::move(find), behavior, inverts));
  };
  bool spells_bytes = false;
  for (const Settings& step : steps_of(stage, "pretokenizers")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") {
      if (std::exchange(spells_bytes, true)) throw step.error("is a second ByteLevel");
      bool adds_space = step["add_prefix_space"].flag(true);
      if (stage["type"].string() == type) adds_space = config["add_prefix_space"].flag(adds_space);
      if (adds_space) steps_.emplace_back(add_prefix_space);
      if (step["use_regex"].flag(true))
        split_at(matches_of({gpt2_words, step}), Behavior::isolated);
      steps_.emplace_back(spell_bytes);
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      steps_.push_back(spell_spaces(metaspace));
      if (step["split"].flag(true))
        split_at(occurrences_of(metaspace.replacement), Behavior::merged_with_next);
    } else if (type == "Split") {
      split_at(matches_of(Pattern(step["pattern"])), behavior_of(step["behavior"]),
               step["invert"].flag(false));
    } else if (type == "BertPreTokenizer") {
      split_at(characters(is_space), Behavior::removed);
      split_at(characters(is_punctuation), Behavior::isolated);
    } else if (type == "Whitespace") {
      split_at(characters(is_space), Behavior::removed);
      split_at(characters(is_word_character), Behavior::contiguous);
    } else if (type == "WhitespaceSplit") {
      split_at(characters(is_space), Behavior::removed);
    } else if (type == "Punctuation") {
      split_at(characters(is_punctuation), behavior_of(step["behavior"]));
    } else if (type == "Digits") {
      split_at(characters(is_numeric),
               step["individual_digits"].flag(false) ? Behavior::isolated : Behavior::contiguous);
    } else if (type == "CharDelimiterSplit") {
      split_at(occurrences_of(step["delimiter"].character()), Behavior::removed);
    } else {
      throw step["type"].unsupported(
          "BertPreTokenizer, ByteLevel, CharDelimiterSplit, Digits, Metaspace, Punctuation, Split, "
          "Whitespace and WhitespaceSplit");
    }
  }
}

void PreTokenizer::split_from(size_t step, Piece piece, const Take& take) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return take(piece);
  const auto next = [&](Piece part) { split_from(step + 1, part, take); };
  steps_[step](piece, std::cref(next));
}

}  // namespace ferry::text
