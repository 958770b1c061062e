#include "backends/gpu/attention/head_rows.hpp"

#include <algorithm>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {

Value lane_row(int half) { return thread_index() % warp_threads / 4 + 8 * half; }
Value lane_column() { return thread_index() % 4 * 2; }

Value zero() { return convert(0, Type::f32); }

Variables new_sums(int64_t columns) { return Variables(Values(columns / 2, zero())); }

Value across_row(Value own, Value (*merge)(Value, Value)) { return butterfly(own, 1, 4, merge); }

Value narrow_size(int64_t value) { return Kernel::current().parameter(convert(value, Type::i32)); }

Values batch_indices(const Shape& batch, Value head) {
  Values all;
  for (const int64_t one : batch) all.push_back(one == 1 ? Value(1) : narrow_size(one));
  return unravel(head, all);
}

Value HeadRange::number(int64_t value) const {
  return count == batch.elements() ? narrow_size(value)
                                   : Kernel::current().argument(convert(value, Type::i32));
}

Values HeadRange::indices(Value head) const {
  return batch_indices(batch, count == batch.elements() ? head : head + number(first));
}

HeadRows::HeadRows(int buffer, const Operand& operand)
    : region_{buffer},
      dtype_(operand.dtype),
      features_(operand.shape()[operand.layout.rank() - 1]),
      width_(width_of(operand)),
      rows_(narrow_size(operand.shape()[operand.layout.rank() - 2])),
      offset_(size(operand.layout.offset)),
      strides_(sizes({operand.layout.strides.begin(), operand.layout.strides.end()})) {}

int HeadRows::width_of(const Operand& operand) {
  const auto& [shape, strides, offset] = operand.layout;
  const int last = shape.rank() - 1;
  int width = strides[last] == 1 ? 16 / size_of(operand.dtype) : 1;
  const auto is_whole = [&](int64_t elements) { return elements % width == 0; };
  while (!is_whole(shape[last]) || !is_whole(offset) ||
         !std::all_of(strides.begin(), strides.begin() + last, is_whole)) {
    width /= 2;
  }
  return width;
}

Place HeadRows::place(const Values& batch, Value row, Value feature) const {
  Value position = offset_;
  for (size_t axis = 0; axis < batch.size(); ++axis)
    position = position + batch[axis] * strides_[axis];
  return {region_, position + row * strides_[batch.size()] + feature * strides_.back(),
          size_of(dtype_)};
}

Values HeadRows::read(const Values& batch, Value row, Value feature, int count, Value guard) const {
  return load_elements(region_, place(batch, row, feature).index, dtype_, count,
                       guard & has_row(row));
}

void HeadRows::write(const Values& batch, Value row, Value feature, const Values& values,
                     Value guard) const {
  store_elements(region_, place(batch, row, feature).index, dtype_, values, guard & has_row(row));
}

void HeadRows::write_sums(const Values& batch, Value first_row, Values sums,
                          Value first_feature) const {
  if (width_ == 8 && !are_warps_emulated())
    return write_transposed(batch, first_row, std::move(sums), first_feature);
  const int together = std::min(width_, 2);
  const Value rows[] = {first_row + lane_row(0), first_row + lane_row(1)};
  const Value first = first_feature + lane_column(), end = narrow_size(features_);
  for (size_t i = 0; i < sums.size(); i += together) {
    const Value feature = first + column_of(i);
    write(batch, rows[half_of(i)], feature, {sums.begin() + i, sums.begin() + i + together},
          feature < end);
  }
}

/// The four lanes of a row trade their pairs, so that each writes 16 bytes and together they fill
/// whole sectors.
void HeadRows::write_transposed(const Values& batch, Value first_row, Values sums,
                                Value first_feature) const {
  constexpr int together = 16;
  sums.resize(round_up(std::ssize(sums), together), sums[0]);
  const Value lane = thread_index() % 4, end = narrow_size(features_);
  for (int half = 0; half < 2; ++half) {
    const Value row = first_row + lane_row(half);
    for (size_t first = 0; first < sums.size(); first += together) {
      Values words;
      for (size_t i = first + 2 * half; i < first + together; i += 4)
        words.push_back(packed({sums[i], sums[i + 1]}, dtype_)[0]);
      for (const int bit : {1, 2}) {
        const Value is_high = (lane & bit) != 0;
        for (const int low : {0, 3 - bit}) {
          Value &a = words[low], &b = words[low + bit];
          const Value taken = exchanged(select(is_high, a, b), bit);
          a = select(is_high, taken, a);
          b = select(is_high, b, taken);
        }
      }
      const Value feature = first_feature + lane * 8 + column_of(first);
      store(place(batch, row, feature), words, has_row(row) & (feature < end));
    }
  }
}

}  // namespace ferry::core::gpu
