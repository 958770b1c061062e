#pragma once

// All the attention kernels hold a warp's 16 rows of sums as tensor cores do: a lane has two of the
// rows, 8 apart, and two neighbours of every eight columns.

#include "backends/gpu/codegen/assembly.hpp"
#include "ir/attention.hpp"

namespace ferry::core::gpu {

/// A warp's rows, and the depth that tensor cores take at a time.
constexpr int slab = 16;

/// Which of the lane's two rows a sum is in.
constexpr int half_of(size_t sum) { return static_cast<int>(sum % 4 / 2); }
/// How far its column is from the lane's first.
constexpr int column_of(size_t sum) { return static_cast<int>(sum / 4 * 8 + sum % 2); }
Value lane_row(int half);
Value lane_column();

Value zero();
/// Sums that start at 0, for so many columns.
Variables new_sums(int64_t columns);
/// Over the four lanes that share a row.
Value across_row(Value own, Value (*merge)(Value, Value));
/// A length or a count as an i32, which all of attention's are.
Value narrow_size(int64_t value);
Values batch_indices(const Shape& batch, Value head);

/// The heads that one launch takes, which it counts from 0.
struct HeadRange {
  explicit HeadRange(const Shape& batch) : batch(batch), count(batch.elements()) {}

  /// A number that follows from the range. Unless that is all the heads it is an argument, so that
  /// one kernel serves every range.
  Value number(int64_t value) const;
  Values indices(Value head) const;

  Shape batch;
  int64_t first = 0, count;
};

/// A [batch..., rows, features] tensor in a buffer.
class HeadRows {
 public:
  HeadRows(int buffer, const Operand& operand);
  HeadRows(const AttentionProblem& problem, Attention::Input input)
      : HeadRows(problem.buffer(input), problem.operand(input)) {}
  static HeadRows of_part(const AttentionProblem& problem, size_t part) {
    return {problem.parts_buffer(), problem.parts()[part]};
  }

  /// The most neighbouring features, within 16 bytes, that every row has in aligned pieces.
  static int width_of(const Operand& operand);

  int width() const { return width_; }
  DType dtype() const { return dtype_; }
  int64_t features() const { return features_; }
  Value has_row(Value row) const { return row < rows_; }

  Place place(const Values& batch, Value row, Value feature) const;
  /// Zeros past the last row, or if not `guard`.
  Values read(const Values& batch, Value row, Value feature, int count, Value guard = true) const;
  void write(const Values& batch, Value row, Value feature, const Values& values,
             Value guard = true) const;
  /// Writes a warp's sums, as far as they lie inside. The whole warp must call it.
  void write_sums(const Values& batch, Value first_row, Values sums, Value first_feature = 0) const;

 private:
  void write_transposed(const Values& batch, Value first_row, Values sums,
                        Value first_feature) const;

  Region region_;
  DType dtype_;
  int64_t features_;
  int width_;
  Value rows_, offset_;
  Values strides_;
};

}  // namespace ferry::core::gpu
