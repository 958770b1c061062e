#include "data/files/hold_out.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "data/dataset_internals.hpp"

namespace ferry {

HeldOut hold_out(const Indices& strata, uint64_t seed) {
  Indices order(strata.size());
  std::iota(order.begin(), order.end(), 0);
  shuffle(order, core::mix_bits(seed));
  Indices sizes(std::ranges::max(strata) + 1);
  for (const int64_t stratum : strata) ++sizes[stratum];
  // Taking every tenth of a line-up by strata is fair to each, and to the total. A class's only
  // sample is left out of it, unless there is no other to take.
  if (std::ranges::max(sizes) > 1)
    std::erase_if(order, [&](int64_t i) { return sizes[strata[i]] == 1; });
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return strata[i]; });
  constexpr size_t every = 10;
  std::vector<bool> is_held(strata.size());
  for (size_t i = std::min(every / 2, order.size()) - 1; i < order.size(); i += every) {
    is_held[order[i]] = true;
  }
  HeldOut parts;
  for (size_t i = 0; i < strata.size(); ++i) (is_held[i] ? parts.test : parts.train).push_back(i);
  return parts;
}

}  // namespace ferry
