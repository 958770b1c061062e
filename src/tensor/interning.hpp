#pragma once

// A compiled function is traced at every call, and building an operation's expression would take
// longer than all the rest. So each thread remembers what it has built, and a trace that meets the
// same expression again needs only to compare two pointers.

#include <algorithm>
#include <array>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/per_thread.hpp"
#include "ir/primitive.hpp"

namespace ferry {

/// All that something which is remembered depends on.
class MemoKey {
 public:
  template <class... Parts>
  MemoKey& add(Parts... parts) {
    (add_word(word_of(parts)), ...);
    return *this;
  }

  uint64_t hash() const { return hash_; }
  bool operator==(const MemoKey& other) const {
    return hash_ == other.hash_ && words_ == other.words_;
  }

 private:
  template <class T>
  static uint64_t word_of(T part) {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<uintptr_t>(part);
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::bit_cast<uint64_t>(static_cast<double>(part));
    } else {
      return static_cast<uint64_t>(part);
    }
  }
  void add_word(uint64_t word) {
    words_.at(count_++) = word;
    hash_ = std::rotl((hash_ + word) * 0x9e3779b97f4a7c15, 23);
  }

  std::array<uint64_t, 10> words_ = {};
  size_t count_ = 0;
  uint64_t hash_ = 0;
};

namespace detail {
template <class Value>
struct Memo {
  struct Entry {
    MemoKey key;
    Value value;
  };
  /// In each set the last used is first, so numbers that keep changing push out little else.
  std::array<std::array<std::unique_ptr<Entry>, 4>, 256> sets;
};
}  // namespace detail

/// What `make()` gave this thread for the key, unless that has been forgotten. The reference lasts
/// until the next call.
template <class Value, class Make>
const Value& memoised(const MemoKey& key, const Make& make) {
  using Memo = detail::Memo<Value>;
  auto& set = core::per_thread<Memo>().sets[core::mix_bits(key.hash()) % 256];
  auto found =
      std::ranges::find_if(set, [&](const auto& entry) { return entry && entry->key == key; });
  if (found == set.end()) {
    auto entry = std::make_unique<typename Memo::Entry>(typename Memo::Entry{key, make()});
    *--found = std::move(entry);
  }
  std::rotate(set.begin(), found, found + 1);
  return set[0]->value;
}

/// The Map of the term that `build` makes with a builder. That may depend only on `key` and on the
/// type of `build`.
template <class Build>
core::Map interned_map(const Build& build, MemoKey key) {
  static char site = 0;
  return {memoised<std::shared_ptr<const core::Expr>>(key.add(&site), [&] {
    core::ExprBuilder builder;
    return std::make_shared<const core::Expr>(builder.finish(build(builder)));
  })};
}

template <class Build, class... Parts>
core::Map interned_map(const Build& build, Parts... parts) {
  return interned_map(build, MemoKey().add(parts...));
}

}  // namespace ferry
