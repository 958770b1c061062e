// Graves and others' forward recursion, in logarithms. A path passes through the states blank,
// label 0, blank, label 1, ..., blank. Each frame it stays, moves on by one, or skips a blank
// between two labels that differ.

#include <cmath>

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/losses.hpp"
#include "ferry/views.hpp"
#include "nn/functions/label_checks.hpp"
#include "nn/precision.hpp"
#include "tensor/diagnostics/bad_indices.hpp"

namespace ferry {
namespace {

/// log(exp(a) + exp(b) + exp(c)), with slopes of 0 if all three are -infinity.
Tensor log_total(const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor top = maximum(a, maximum(b, c));
  return where(top == -INFINITY, -INFINITY, top + log(exp(a - top) + exp(b - top) + exp(c - top)));
}

/// Each row moved towards its end, with `filler` coming in.
Tensor delayed(const Tensor& rows, int64_t by, double filler) {
  const Tensor start = full({rows.size(0), by}, filler, rows.dtype()).to(rows.device());
  return slice(concatenate({start, rows}, 1), 1, {.stop = rows.size(1)});
}

Tensor positions(int64_t count, const Tensor& like) { return arange(count).to(like.device()); }

/// As i64 [batch, 1], on the device of `sequences`: [batch, the greatest length, ...].
Tensor checked_lengths(const char* name, const Tensor& given, const Tensor& sequences) {
  const int64_t batch = sequences.size(0);
  const int64_t most = sequences.size(1);
  const Tensor lengths = given.has_value() ? given : full({batch}, most, DType::i64);
  if (lengths.rank() > 1 || lengths.elements() != batch || is_floating(lengths.dtype())) {
    throw ShapeError(fmt::format("ctc_loss: expected {} to be integers [{}], found {} {}.", name,
                                 batch, lengths.dtype(), lengths.shape()));
  }
  const Tensor wide = lengths.to(DType::i64);
  complain_where((wide < 0) | (wide > most), wide,
                 {name, "ctc_loss: expected {0} from 0 to {2}, found {1}.", most});
  return reshape(lengths.to(sequences.device(), DType::i64), {batch, 1});
}

/// The class of each state: [batch, 2 * length + 1].
Tensor states_of(const Tensor& labels, int64_t blank) {
  const Tensor pairs = stack({full_like(labels, blank), labels}, 2);
  const Tensor last = full({labels.size(0), 1}, blank, DType::i64).to(labels.device());
  return concatenate({reshape(pairs, {labels.size(0), 2 * labels.size(1)}), last}, 1);
}

/// The log-probability of being in each state after a sequence's last frame: [batch, states].
Tensor walk(const Tensor& log_p, const Tensor& states, const Tensor& has_frame) {
  static const Pointwise advance(
      [](const Tensor& stay, const Tensor& move, const Tensor& skip, const Tensor& emission) {
        return log_total(stay, move, skip) + emission;
      });
  const Tensor may_skip = states != delayed(states, 2, -1);
  const std::vector<Tensor> emissions = unstack(take_along_axis(log_p, unsqueeze(states, 1), 2), 1);
  const Tensor start = where(positions(states.size(1), states) == 0, 0.0, -INFINITY);
  Tensor paths = broadcast_to(start.to(log_p.dtype()), states.shape());
  for (int64_t frame = 0; frame < log_p.size(1); ++frame) {
    const Tensor skipped = where(may_skip, delayed(paths, 2, -INFINITY), -INFINITY);
    const Tensor next = advance(paths, delayed(paths, 1, -INFINITY), skipped, emissions[frame]);
    paths = where(select(has_frame, 1, frame), next, paths);
  }
  return paths;
}

/// A loss for each sequence of a batch.
Tensor sequence_losses(const Tensor& logits, const Tensor& padded, const CtcOptions& options) {
  const int64_t classes = logits.size(2);
  if (options.blank < -classes || options.blank >= classes) {
    throw Error(
        fmt::format("ctc_loss: the blank, {}, is not one of {} classes.", options.blank, classes));
  }
  const int64_t blank = (options.blank + classes) % classes;
  const Tensor frames = checked_lengths("input_lengths", options.input_lengths, logits);
  const Tensor length = checked_lengths("label_lengths", options.label_lengths, padded);

  const Tensor has_label = positions(padded.size(1), padded) < length;
  check_labels("ctc_loss", where(has_label, padded, 0), classes);
  const Tensor labels = padded.to(DType::i64);
  const Tensor wrong_labels =
      sum(has_label & ((labels < 0) | (labels >= classes) | (labels == blank)),
          {.axis = 1, .keep_axes = true});
  complain_where(
      has_label & (labels == blank), labels,
      {"ctc_loss",
       "{0}: a label is the blank, class {1}. Name another with {{.blank = ...}}, or give "
       "the label_lengths."});
  const Tensor is_valid = (wrong_labels == 0) & (frames >= 0) & (frames <= logits.size(1)) &
                          (length >= 0) & (length <= labels.size(1));

  const Tensor has_frame = unsqueeze(positions(logits.size(1), logits) < frames, 2);
  const Tensor states = states_of(where(has_label & is_valid, labels, blank), blank);
  const Tensor paths = walk(log_softmax(where(has_frame, widened(logits), 0)), states, has_frame);
  const Tensor left = 2 * length - positions(states.size(1), states);
  const Tensor spelled = logsumexp(where((left == 0) | (left == 1), paths, -INFINITY), {.axis = 1});
  return spelled * where(squeeze(is_valid, 1), -1.0, NAN);
}

}  // namespace

Tensor ctc_loss(const Tensor& logits, const Tensor& labels) { return ctc_loss(logits, labels, {}); }

Tensor ctc_loss(const Tensor& logits, const Tensor& labels, const CtcOptions& options) {
  if (logits.rank() == 2 && labels.rank() == 1) {
    return options.agg(
        squeeze(sequence_losses(unsqueeze(logits, 0), unsqueeze(labels, 0), options), 0));
  }
  if (logits.rank() != 3 || labels.rank() != 2 || logits.size(0) != labels.size(0)) {
    throw ShapeError(fmt::format(
        "ctc_loss: expected logits [batch, frames, classes] and labels [batch, length], "
        "or both without the batch, found {} and {}.",
        logits.shape(), labels.shape()));
  }
  return options.agg(sequence_losses(logits, labels, options));
}

}  // namespace ferry
