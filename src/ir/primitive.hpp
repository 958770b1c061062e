#pragma once

// The primitives. Every operation on tensors is made of these.

#include <memory>
#include <span>
#include <string_view>
#include <variant>

#include "ir/expr.hpp"
#include "ir/operand.hpp"

namespace ferry::core {

/// Evenly spaced windows over the axes after batch and channels. Along each, tap `t` of window `o`
/// is at position start + o * stride + t * dilation. All the windows lie inside the tensor.
struct Windows {
  Shape count, size, start, stride, dilation;
  bool operator==(const Windows&) const = default;
};

// Views: the same memory under another layout.

struct Reshape {
  Shape shape;
  bool operator==(const Reshape&) const = default;
};
struct Permute {
  AxisList axes;
  bool operator==(const Permute&) const = default;
};
struct Broadcast {
  Shape shape;
  bool operator==(const Broadcast&) const = default;
};
/// `count` positions from `start`, `step` apart. The step may be negative.
struct Slice {
  int axis;
  int64_t start, count, step;
  bool operator==(const Slice&) const = default;
};
/// [batch, channels, space...] to [batch, channels, windows..., taps...].
struct Unfold {
  Windows windows;
  bool operator==(const Unfold&) const = default;
};

/// One of the tensors that a Scan or a Composite gives, in the bytes that hold them all.
struct Part {
  Operand operand;
  bool operator==(const Part&) const = default;
};

// Computations.

/// An expression of the inputs, which are broadcast to one shape.
struct Map {
  std::shared_ptr<const Expr> expr;
  /// The result's memory order. By default it is that of the largest input.
  std::optional<AxisList> order = {};
  bool operator==(const Map& other) const {
    return order == other.order && (expr == other.expr || *expr == *other.expr);
  }
};

/// Sums, means and variances accumulate in the compute type. `max` and `min` give NaN if they see
/// one. `argmax` and `argmin` count in row-major order over the reduced axes; the first NaN wins,
/// else the first of equals. `variance` is about the mean, divided by the count.
enum class Reducer : uint8_t { sum, mean, variance, max, min, argmax, argmin };

constexpr bool gives_position(Reducer reducer) { return reducer >= Reducer::argmax; }

constexpr bool picks_an_element(Reducer reducer) { return reducer >= Reducer::max; }

/// The reduced axes stay, with size one.
struct Reduce {
  AxisList axes;  ///< Ascending.
  Reducer reducer;
  DType dtype;  ///< The input's, or any integer type for a position.
  bool operator==(const Reduce&) const = default;
};

/// Unfold's adjoint: each position is the sum of the taps that lie on it, or zero.
struct Fold {
  Windows windows;
  Shape space;  ///< The result's sizes after batch and channels.
  /// The windows are single taps, and no result depends on the positions between and around them,
  /// which may therefore be left unwritten.
  bool gaps_are_ignored = false;
  bool operator==(const Fold&) const = default;
};

/// [batch..., m, k] times [batch..., k, n], of one floating dtype. The batch axes are equal.
struct Matmul {
  /// The result is the accumulator as it is, which for halves is f32, and is not rounded to them.
  bool is_wide = false;
  bool operator==(const Matmul&) const = default;
};

enum class Direction : uint8_t {
  forward,          ///< (input, weight) to output
  data_gradient,    ///< (output, weight) to input
  weight_gradient,  ///< (input, output) to weight
};

/// Cross-correlation. Along each spatial axis, output `o` and tap `t` meet input position
/// o * stride + t * dilation - pad, and positions outside the input count as zero. The padding at
/// the far end follows from the sizes, and either may be negative.
struct Convolution {
  Direction direction = Direction::forward;
  Shape input;   ///< [batch, in channels, space...]
  Shape weight;  ///< [out channels, in channels / groups, taps...]
  Shape output;  ///< [batch, out channels, space...]
  Shape stride, dilation, pad;
  int64_t groups = 1;
  bool is_wide = false;  ///< As Matmul's.

  int spatial_rank() const { return stride.rank(); }
  /// The padding at the far end of a spatial axis that the last window reaches to.
  int64_t far_pad(int axis) const;
  const Shape& result_shape() const;
  bool operator==(const Convolution&) const = default;
};

/// Joins any number of inputs of one dtype.
struct Concatenate {
  int axis;
  bool operator==(const Concatenate&) const = default;
};

/// Gather, scatter, scan or sort along the middle axis of [outer, length, inner], on each line by
/// itself. A second input holds i64 positions, and has the same outer and inner sizes.
struct Indexing {
  enum class Kind : uint8_t {
    gather,    ///< (values, positions): the value at each position; zero if there is none.
    segments,  ///< (values, ascending positions): `reducer` of each position's values, or zero.
    scan,      ///< (values)
    argsort,   ///< (values): i64 positions. Equals keep their order, and NaN is the largest.
  };
  Kind kind;
  int64_t length;                  ///< Of the result.
  Reducer reducer = Reducer::sum;  ///< sum, max or min.
  bool descending = false;
  bool operator==(const Indexing&) const = default;
};

/// (base, values, start) gives the base, with the values in place of its positions from `start` on
/// along the axis. The base is dense from the start of its buffer, and `start` is i64 [1]. Values
/// that would not all lie inside the base are left out.
struct SliceUpdate {
  int axis;
  bool operator==(const SliceUpdate&) const = default;
};

class Graph;

/// Runs a graph once for each step. The inputs, and the body's sources in the same order, are the
/// carried states, the tensors that have a step along their first axis, and those that all steps
/// share. The body's outputs are the next states, and then what is stacked along a first axis.
/// The body sees each step of a scanned input from the start of a buffer, so each is aligned. The
/// result is bytes, with a Part for each of the body's outputs.
struct Scan {
  std::shared_ptr<const Graph> body;
  size_t carried, scanned;
  int64_t steps;
  bool reverse;

  /// What a step's stride is a multiple of, in bytes.
  static constexpr int64_t alignment = 64;

  std::vector<Operand> parts() const;
  bool operator==(const Scan& other) const;
};

class Transfer;

/// One half of an exchange between ranks, which goes on while the steps between the two run.
/// Both take (values, turn), where the values are a dense vector. The start gives the next turn, a
/// scalar whose only use is to put steps in order; the finish takes that one, and gives the result.
struct Collective {
  std::shared_ptr<Transfer> transfer;
  bool finishes = false;
  /// Equal for transfers that do the same, so that one can stand for another.
  uint64_t purpose = 0;
  bool operator==(const Collective& other) const {
    return finishes == other.finishes && purpose == other.purpose;
  }
};

/// An operation that is made of the others, but that this device runs whole.
/// tensor/ops/composite.hpp says when it takes the place of its decomposition. Only its kernel
/// knows what the name means.
struct Composite {
  std::string_view name;  ///< Of a literal.
  std::vector<double> attributes;
  Operand result;
  /// So many inputs come from memory. The rest may be prologues, which are never stored.
  size_t plain_inputs = SIZE_MAX;
  double operations = 0;  ///< Its GEMMs' multiplications and additions, for a profile.
  /// If there are any, the result is the bytes in which they lie, and it takes no epilogue.
  std::vector<Operand> parts = {};
  bool operator==(const Composite&) const = default;
};

using Primitive =
    std::variant<Reshape, Permute, Broadcast, Slice, Unfold, Part, Map, Reduce, Fold, Matmul,
                 Convolution, Concatenate, Indexing, SliceUpdate, Scan, Collective, Composite>;

inline bool is_view(const Primitive& primitive) { return primitive.index() < 6; }
static_assert(std::is_same_v<std::variant_alternative_t<6, Primitive>, Map>);

/// What a view makes of a layout. Nothing for a Part, and for some Reshapes.
std::optional<Layout> viewed_layout(const Primitive& view, const Layout& layout);

/// The dtype, shape and layout of a primitive's result. The inputs must be valid for it.
Operand result_of(const Primitive& primitive, std::span<const Operand> inputs);

void append(Key& key, const Operand& operand);
void append(Key& key, const Fold& fold);
void append(Key& key, const Convolution& convolution);
void append(Key& key, const Indexing& work);
void append(Key& key, const Composite& composite);
void append(Key& key, const Scan& scan);
void append(Key& key, const Collective& collective);
void append(Key& key, const Primitive& primitive);

}  // namespace ferry::core
