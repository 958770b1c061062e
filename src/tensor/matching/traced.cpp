#include "tensor/matching/traced.hpp"

#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

bool are_same_within(const Traced& a, const Traced& b, int depth) {
  if (a == b) return true;
  const core::Primitive *first = a.primitive(), *second = b.primitive();
  if (depth == 0 || first == nullptr || second == nullptr || a.operand() != b.operand() ||
      a.inputs() != b.inputs() || first->index() != second->index()) {
    return false;
  }
  if (a.as<core::Map>() != nullptr ? *a.expr() != *b.expr() : *first != *second) return false;
  for (size_t place = 0; place < a.inputs(); ++place) {
    if (!are_same_within(a.input(place), b.input(place), depth - 1)) return false;
  }
  return true;
}

}  // namespace

std::optional<Traced> Traced::of(const Tensor& x) {
  const detail::TensorData& data = Internals::data(x);
  const Trace* trace = Trace::current();
  if (trace == nullptr || data.trace != trace->number_) return std::nullopt;
  return Traced(data.node, data.identity);
}

Traced Traced::joining(const Tensor& x) {
  return {Trace::current()->node_of(x), Internals::data(x).identity};
}

void Traced::vouch_for(const Tensor& result) {
  if (const std::optional<Traced> traced = of(result))
    Trace::current()->origins_[traced->node_].tape = Tape::current();
}

const core::Node& Traced::node() const { return Trace::current()->recorder_.node(node_); }

const core::Primitive* Traced::primitive() const {
  const std::vector<Trace::Origin>& origins = Trace::current()->origins_;
  if (node_ >= std::ssize(origins) || origins[node_].identity == 0) return nullptr;
  const bool is_open = identity_ == 0 || (origins[node_].identity == identity_ &&
                                          origins[node_].tape == Tape::current());
  return is_open ? &*node().primitive : nullptr;
}

std::shared_ptr<const core::Expr> Traced::expr() const {
  return Trace::current()->recorder_.expr(node_);
}

Traced Traced::input(size_t place) const {
  const Trace& trace = *Trace::current();
  return {node().inputs[place], trace.input_identities_[trace.origins_[node_].first_input + place]};
}

bool Traced::follows_a_sum() const {
  const std::vector<Trace::Origin>& origins = Trace::current()->origins_;
  return node_ < std::ssize(origins) && origins[node_].maps_since_sum != UINT8_MAX;
}

Traced Traced::seen_through() const { return {node_, 0}; }

Tensor Traced::tensor() const { return Trace::current()->placeholder(node_, operand(), identity_); }

bool are_same(const Traced& a, const Traced& b) { return are_same_within(a, b, 6); }

Viewing::Viewing(const Traced& x) : base(x) {
  for (; base.primitive() != nullptr && core::is_view(*base.primitive()) &&
         base.as<core::Part>() == nullptr;
       base = base.input(0)) {
    views.push_back(*base.primitive());
  }
}

Tensor Viewing::applied_to(Tensor other) const {
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    const auto* shaping = std::get_if<core::Reshape>(&*view);
    other = shaping != nullptr ? reshape(other, shaping->shape) : ferry::apply(*view, other);
  }
  return other;
}

}  // namespace ferry
