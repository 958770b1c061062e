#pragma once

// Looking back along the graph while it is being traced. An operation that finds a pattern behind
// its inputs can start again from the pattern's own inputs. Tapes know those as they did before, so
// the gradient follows the new operations, and the old ones are dropped if nothing else uses them.

#include <optional>

#include "ir/graph.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// A node of the current trace, as one of its users was given it.
class Traced {
 public:
  /// Nothing unless it is a placeholder of the current trace.
  static std::optional<Traced> of(const Tensor& x);
  /// Any tensor on the current trace's device, which joins the graph if it is not in it yet.
  static Traced joining(const Tensor& x);
  /// For a result that was made with the tapes paused, and has since been given its true gradient.
  static void vouch_for(const Tensor& result);

  /// These references last until the next operation.
  const core::Operand& operand() const { return node().result; }
  const Shape& shape() const { return operand().shape(); }

  /// What made it. Null for a source, and where a gradient would not pass as it does through that
  /// primitive: after `stop_gradient`, `custom_gradient` or `recompute`, or outside the present
  /// tape.
  const core::Primitive* primitive() const;
  template <class P>
  const P* as() const {
    return std::get_if<P>(primitive());
  }
  /// Of a Map. The primitive's own may have another call's constants.
  std::shared_ptr<const core::Expr> expr() const;
  size_t inputs() const { return node().inputs.size(); }
  Traced input(size_t place) const;

  /// Could it be a softmax? Most tensors are ruled out at no cost.
  bool follows_a_sum() const;
  /// The node itself, whatever becomes of its gradient. Not for a rewrite to start from.
  Traced seen_through() const;

  Tensor tensor() const;

  bool operator==(const Traced&) const = default;

 private:
  Traced(int node, uint64_t identity) : node_(node), identity_(identity) {}

  const core::Node& node() const;

  int node_;
  uint64_t identity_;
};

/// Are they one tensor, or made from one by the same few operations?
bool are_same(const Traced& a, const Traced& b);

/// A tensor as views of one that is no view.
struct Viewing {
  explicit Viewing(const Traced& x);

  /// The same views of another tensor of the base's shape.
  Tensor applied_to(Tensor other) const;

  Traced base;
  std::vector<core::Primitive> views;  ///< The last one first.
};

}  // namespace ferry
