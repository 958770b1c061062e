// The order of K within a fragment is free, as long as both factors keep to it. So a lane takes 16
// neighbouring bytes of each, and treats them as its words of two instructions.

#include "backends/gpu/recurrent/resident_product.hpp"

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/recurrent/matrices.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

using Division = RecurrenceDivision;

constexpr int lane_bytes = 16;

}  // namespace

ResidentProduct::ResidentProduct(const Recurrence& recurrence, const Division& division,
                                 size_t number, Value first_unit)
    : recurrence_(recurrence),
      product_(recurrence.products[number]),
      division_(division),
      shares_(division.products[number]),
      weights_(Kernel::current().allocate_shared(shares_.weight_bytes())),
      factor_(Kernel::current().allocate_shared(division.factor_bytes(shares_))),
      sums_(Kernel::current().allocate_shared(division.sum_bytes(shares_))),
      group_(thread_index() % warp_threads / 4),
      member_(thread_index() % 4),
      k_warp_(thread_index() / warp_threads % shares_.warps_along_k),
      first_tile_(thread_index() / warp_threads / shares_.warps_along_k * shares_.own_tiles) {
  while (std::ssize(held_) < shares_.held_fragments)
    held_.emplace_back(Values(Division::fragment_words, convert(0, Type::i32)));
  loop(0, shares_.own_chunks * shares_.own_tiles, 1, [&](Value fragment) {
    const Values words = fetch_weights(fragment, first_unit);
    for (size_t i = 0; i < held_.size(); ++i) when(fragment == i, [&] { held_[i].set(words); });
    for (int half = 0; half < 2 && shares_.weight_bytes() > 0; ++half) {
      store(place_of_weights(fragment, half),
            Values(words.begin() + 4 * half, words.begin() + 4 * half + 4),
            fragment >= shares_.held_fragments);
    }
  });
}

/// Word `2 * i + half` is word `i` of column `group + 8 * half`.
Values ResidentProduct::fetch_weights(Value fragment, Value first_unit) const {
  const int count = lane_bytes / size_of(shares_.dtype);
  const Value chunk = k_warp_ * shares_.own_chunks + fragment / shares_.own_tiles;
  const Value units = size(recurrence_.units);
  const Values k =
      unravel((chunk * 4 + member_) * count, {1, division_.unit_tiles * division_.units});
  Values words(Division::fragment_words);
  for (int half = 0; half < 2; ++half) {
    const Value own = (first_tile_ + fragment % shares_.own_tiles) * Division::fragment_columns +
                      group_ + 8 * half;
    const Value unit = first_unit + own % division_.units;
    Values elements;
    for (int i = 0; i < count; ++i) {
      const Value exists = (chunk < shares_.chunks) & (unit < units) & (k[1] + i < units);
      StageCode::Fetched fetched;
      for (const Recurrence::Matrix& input : product_.weight_inputs) {
        const Value address =
            address_in(input, k[0] * units + k[1] + i, own / division_.units * units + unit);
        fetched.push_back(fetch_element(input, address, exists));
      }
      const Value weight = evaluate_on(product_.weight, product_.weight_inputs, fetched)[0];
      elements.push_back(select(exists, weight, 0));
    }
    if (count > 4) elements = packed(elements, shares_.dtype);
    for (int i = 0; i < 4; ++i) words[2 * i + half] = bit_cast(elements[i], Type::i32);
  }
  return words;
}

Place ResidentProduct::place_of_weights(Value fragment, int half) const {
  return {weights_,
          ((fragment - shares_.held_fragments) * 2 + half) * Division::threads + thread_index(),
          lane_bytes};
}

Values ResidentProduct::weights(int fragment) const {
  if (fragment < shares_.held_fragments) return held_[fragment].get();
  Values words = load(place_of_weights(fragment, 0), Type::i32, 4);
  extend(words, load(place_of_weights(fragment, 1), Type::i32, 4));
  return words;
}

Value ResidentProduct::place_in_factor(Value row, int gate, Value unit) const {
  const int length = Division::fragment_bytes / size_of(shares_.dtype);
  const Value k = convert(unit, Type::i32) + gate * division_.unit_tiles * division_.units;
  return (k / length * division_.rows + row) * length + k % length;
}

Values ResidentProduct::factor_words(int chunk, Value row) const {
  const Value number = k_warp_ * shares_.own_chunks + chunk;
  const bool all_exist = (shares_.warps_along_k - 1) * shares_.own_chunks + chunk < shares_.chunks;
  return load({factor_, (number * division_.rows + row) * 4 + member_, lane_bytes}, Type::i32, 4,
              all_exist ? Value(true) : number < shares_.chunks);
}

void ResidentProduct::leave_sum(Value split, Value row, int tile, int half, Value sum) const {
  const Value column = (first_tile_ + tile) * Division::fragment_columns + group_ + 8 * half;
  store({sums_, (split * division_.rows + row) * shares_.pitch() + column, 4}, {sum});
}

void ResidentProduct::multiply() const {
  shares_.uses_tensor_cores ? multiply_on_tensor_cores() : multiply_plainly();
}

void ResidentProduct::multiply_on_tensor_cores() const {
  const int row_tiles = division_.rows / Division::fragment_rows;
  const Variables sums(Values(4 * row_tiles * shares_.own_tiles, convert(0, Type::f32)));
  for (int chunk = 0; chunk < shares_.own_chunks; ++chunk) {
    Values left[2], right[2];
    const auto deal = [](const Values& words, Values* halves) {
      halves[0].insert(halves[0].end(), words.begin(), words.begin() + std::ssize(words) / 2);
      halves[1].insert(halves[1].end(), words.begin() + std::ssize(words) / 2, words.end());
    };
    for (int tile = 0; tile < shares_.own_tiles; ++tile)
      deal(weights(chunk * shares_.own_tiles + tile), left);
    for (int tile = 0; tile < row_tiles; ++tile)
      deal(factor_words(chunk, group_ + tile * Division::fragment_rows), right);
    for (int half = 0; half < 2; ++half)
      multiply_in_warp(sums, left[half], right[half], shares_.dtype);
  }
  const Values all = sums.get();
  for (int i = 0; i < std::ssize(all); ++i) {
    leave_sum(k_warp_, member_ * 2 + (i / 4 % row_tiles * Division::fragment_rows + i % 2),
              i / 4 / row_tiles, i % 4 / 2, all[i]);
  }
}

void ResidentProduct::multiply_plainly() const {
  const int columns = 2 * shares_.own_tiles;
  LaneValues sums(division_.rows, Values(columns, convert(0, Type::f32)));
  for (int chunk = 0; chunk < shares_.own_chunks; ++chunk) {
    Values words;
    for (int tile = 0; tile < shares_.own_tiles; ++tile)
      extend(words, weights(chunk * shares_.own_tiles + tile));
    for (int row = 0; row < division_.rows; ++row) {
      const Values factor = factor_words(chunk, row);
      for (int word = 0; word < std::ssize(words); ++word) {
        Value& sum = sums[row][word / Division::fragment_words * 2 + word % 2];
        sum = fma(bit_cast(words[word], Type::f32),
                  bit_cast(factor[word % Division::fragment_words / 2], Type::f32), sum);
      }
    }
  }
  for (int row = 0; row < division_.rows; ++row) {
    for (int column = 0; column < columns; ++column)
      leave_sum(k_warp_ * 4 + member_, row, column / 2, column % 2, sums[row][column]);
  }
}

Value ResidentProduct::result(Value row, int gate, Value unit) const {
  Value total;
  for (int split = 0; split < shares_.splits(); ++split) {
    const Value place = (row + split * division_.rows) * shares_.pitch() + unit;
    const Value part = load({sums_, place + gate * division_.units, 4}, Type::f32, 1)[0];
    total = split == 0 ? part : total + part;
  }
  return total;
}

}  // namespace ferry::core::gpu
