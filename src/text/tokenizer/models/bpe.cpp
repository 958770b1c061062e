// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of their rank.

#include <fmt/format.h>

#include <array>
#include <bit>

#include "io/bytes.hpp"
#include "text/tokenizer/models/merge_queue.hpp"
#include "text/tokenizer/models/subword_model.hpp"
#include "text/utf8.hpp"

namespace ferry::text {
namespace {

constexpr uint32_t none = UINT32_MAX;

/// The rank of each pair of tokens that merges, in a hash table with linear probing.
class PairRanks {
 public:
  explicit PairRanks(size_t count) : slots_(std::bit_ceil(2 * count + 1)) {}

  void set(TokenId left, TokenId right, uint32_t rank) {
    slots_[slot_of(left, right)] = {left, right, rank};
  }
  uint32_t find(TokenId left, TokenId right) const { return slots_[slot_of(left, right)].rank; }

 private:
  struct Slot {
    TokenId left = 0, right = 0;
    uint32_t rank = none;
  };

  size_t slot_of(TokenId left, TokenId right) const {
    const size_t mask = slots_.size() - 1;
    const uint64_t pair = static_cast<uint64_t>(left) << 28 ^ right;
    for (size_t index = pair * 0x9e3779b97f4a7c15 >> 36;; ++index) {
      const Slot& slot = slots_[index & mask];
      if (slot.rank == none || (slot.left == left && slot.right == right)) return index & mask;
    }
  }

  std::vector<Slot> slots_;
};

class Bpe final : public SubwordModel {
 public:
  Bpe(const Settings& model, TextTokens tokens, const StringList& merges)
      : tokens_(std::move(tokens)),
        ranks_(merges.size() / 2),
        fuses_unknown_(model["fuse_unk"].flag(false)),
        has_byte_fallback_(model["byte_fallback"].flag(false)),
        ignores_merges_(model["ignore_merges"].flag(false)) {
    if (model["dropout"].number(0) != 0) throw model["dropout"].unsupported();
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[affix].string("").empty()) throw model[affix].unsupported();
    }
    if (!model["merges"].is_list()) throw model["merges"].error("should be a list");
    read_merges(merges, model["merges"]);
    if (const Settings name = model["unk_token"]; !name.is_null()) {
      unknown_ = tokens_.all.find(name.string());
      if (!unknown_)
        missing_unknown_ = name.error("is needed, but is not in the vocabulary").what();
    }
    for (int byte = 0; has_byte_fallback_ && byte < 256; ++byte) {
      byte_ids_[byte] = tokens_.all.find(fmt::format("<0x{:02X}>", byte));
    }
    for (char32_t code = 0; code < common_ids_.size(); ++code) {
      std::string character;
      append_character(character, code);
      common_ids_[code] = find_character(character);
    }
  }

  void encode(std::string_view word, Ids& ids) const override {
    if (const auto whole = ignores_merges_ ? tokens_.find(word) : std::nullopt) {
      return ids.push_back(*whole);
    }
    if (word.size() >= none) throw Error("The text has a word of over 4 GB, which is too long.");
    std::vector<Symbol> symbols = spell(word);
    merge(symbols);
    for (size_t i = 0; i < symbols.size(); i = symbols[i].next) ids.push_back(symbols[i].id);
  }

 private:
  /// A link of a list. A merge keeps the left symbol and unlinks the right.
  struct Symbol {
    TokenId id;
    uint32_t previous, next;
    uint32_t rank = none;  ///< Of the merge with the next.
  };

  void read_merges(const StringList& merges, const Settings& place) {
    const auto id_of = [&](std::string_view token) {
      if (const std::optional<TokenId> id = tokens_.all.find(token)) return *id;
      throw place.error(
          fmt::format("needs the token {}, which is not in the vocabulary", excerpt(token)));
    };
    std::string both;
    for (size_t i = 0; i < merges.size(); i += 2) {
      const TokenId left = id_of(merges[i]), right = id_of(merges[i + 1]);
      const TokenId merged = id_of(both.assign(merges[i]).append(merges[i + 1]));
      if (!tokens_.is_special[merged]) ranks_.set(left, right, merged_ids_.size());
      merged_ids_.push_back(merged);
    }
  }

  std::optional<TokenId> find_character(std::string_view character) const {
    // If a special token is the only spelling of a character, refusing it would lose the text.
    const bool has_other_spelling = has_byte_fallback_ || unknown_;
    return has_other_spelling ? tokens_.find(character) : tokens_.all.find(character);
  }

  std::vector<Symbol> spell(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(count_characters(word));
    const auto add = [&](TokenId id) {
      const auto index = static_cast<uint32_t>(symbols.size());
      symbols.push_back({id, index == 0 ? none : index - 1, index + 1});
    };
    const auto has_token = [&](unsigned char byte) { return byte_ids_[byte].has_value(); };
    bool follows_unknown = false;
    for (size_t offset = 0; offset < word.size();) {
      const auto [code, size] = character_at(word, offset);
      const std::string_view character = word.substr(offset, size);
      offset += size;
      const auto id = code < common_ids_.size() ? common_ids_[code] : find_character(character);
      const bool is_unknown = !id && !std::ranges::all_of(character, has_token);
      if (id) {
        add(*id);
      } else if (!is_unknown) {
        for (const unsigned char byte : character) add(*byte_ids_[byte]);
      } else if (!missing_unknown_.empty()) {
        throw FileError(missing_unknown_);
      } else if (unknown_ && !(fuses_unknown_ && follows_unknown)) {
        add(*unknown_);
      }
      follows_unknown = is_unknown;
    }
    return symbols;
  }

  void merge(std::vector<Symbol>& symbols) const {
    MergeQueue queue(symbols.size(), merged_ids_.size());
    const auto rank_pair = [&](uint32_t position) {
      Symbol& left = symbols[position];
      left.rank = left.next < symbols.size() ? ranks_.find(left.id, symbols[left.next].id) : none;
      if (left.rank != none) queue.push({left.rank, position});
    };
    for (uint32_t position = 0; position < symbols.size(); ++position) rank_pair(position);
    while (const auto entry = queue.pop()) {
      Symbol& left = symbols[entry->position];
      // One of the two has merged with another since this entry was made.
      if (left.rank != entry->rank) continue;
      Symbol& right = symbols[left.next];
      left.id = merged_ids_[entry->rank];
      left.next = right.next;
      right.rank = none;
      if (left.next < symbols.size()) symbols[left.next].previous = entry->position;
      if (left.previous != none) rank_pair(left.previous);
      rank_pair(entry->position);
    }
  }

  TextTokens tokens_;
  PairRanks ranks_;
  std::vector<TokenId> merged_ids_;  ///< By rank.
  bool fuses_unknown_, has_byte_fallback_, ignores_merges_;
  std::optional<TokenId> unknown_;
  /// Byte-level files may name an unknown token that they lack, since they never need it.
  std::string missing_unknown_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  /// The first characters, among which is all of the byte-level alphabet.
  std::array<std::optional<TokenId>, 512> common_ids_;
};

}  // namespace

std::unique_ptr<SubwordModel> make_bpe(const Settings& model, TextTokens tokens,
                                       const StringList& merges) {
  return std::make_unique<Bpe>(model, std::move(tokens), merges);
}

}  // namespace ferry::text
