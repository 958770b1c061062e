#include "text/tokenizer/models/vocabulary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "io/bytes.hpp"

namespace ferry::text {

Vocabulary::Vocabulary(StringList tokens, std::vector<TokenId> ids, const Settings& model)
    : tokens_(std::move(tokens)),
      ids_(std::move(ids)),
      slots_(std::bit_ceil(2 * ids_.size() + 1), absent) {
  if (ids_.empty()) throw model["vocab"].error("should be an object that gives each token's id");
  // Ids index a table, so a small file must not ask for a huge one.
  constexpr size_t most_unused_ids = 1 << 20;
  for (size_t entry = 0; entry < ids_.size(); ++entry) {
    const size_t id = ids_[entry];
    if (id >= ids_.size() + most_unused_ids) {
      throw model["vocab"].error(fmt::format("gives {} the id {}, but has only {} tokens",
                                             excerpt(tokens_[entry]), id, ids_.size()));
    }
    int32_t& slot = slots_[slot_of(tokens_[entry])];
    if (slot == absent) ++count_;
    if (id >= entry_of_id_.size()) entry_of_id_.resize(id + 1, absent);
    slot = entry_of_id_[id] = static_cast<int32_t>(entry);
    longest_token_ = std::max(longest_token_, tokens_[entry].size());
  }
}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] != absent && tokens_[slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  if (token.size() > longest_token_) return {};
  const int32_t entry = slots_[slot_of(token)];
  if (entry == absent) return {};
  return ids_[entry];
}

std::optional<std::string_view> Vocabulary::token_of(int64_t id) const {
  if (id < 0 || id >= std::ssize(entry_of_id_) || entry_of_id_[id] == absent) return {};
  return tokens_[entry_of_id_[id]];
}

}  // namespace ferry::text
