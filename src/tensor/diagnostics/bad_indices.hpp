#pragma once

// An index or a label that is out of range is an error on every device. Where it cannot be read at
// once, a kernel notes it in a word on the device. The word is the calling thread's, no cell
// changes while it is set, and the thread's next call that waits for the device throws it and
// clears it.

#include "tensor/data.hpp"

namespace ferry {

/// What an error says of a bad value.
struct Complaint {
  const char* operation;  ///< A literal, as is the next.
  /// For fmt: {0} is the operation, {1} the value, {2} the size and {3} the size less one.
  const char* message;
  int64_t size = 0;
  bool is_shape_error = false;
};

[[noreturn]] void complain(const Complaint& complaint, int64_t value, const char* remark = "");
/// Complains of one of the i64 `values` where the boolean `is_bad` holds, if it does anywhere.
void complain_where(const Tensor& is_bad, const Tensor& values, const Complaint& complaint);

/// An i64 scalar that is 0 unless this thread has met a bad value. It holds nothing if it surely is
/// 0.
Tensor bad_index_word(core::Backend& device);
/// `value` if the word is 0, and else `old`.
Tensor gated(const Tensor& word, const Tensor& value, const Tensor& old);
/// Waits for the device if the word may be set.
void throw_bad_index(core::Backend& device);

// For traces and loops, which carry the word.

const State& bad_index_cell(core::Backend& device);
bool is_bad_index_cell(const detail::CellData& cell);
void set_bad_index_word(const Tensor& word);
/// Says that work which may set the word has been queued.
void expect_bad_index(core::Backend& device);

}  // namespace ferry
