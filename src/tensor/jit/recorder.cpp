#include "tensor/jit/recorder.hpp"

#include <algorithm>

#include "base/lists.hpp"

namespace ferry {

using core::Map;
using core::Node;

core::Primitive Recorder::primitive(int number) const {
  core::Primitive own = *node(number).primitive;
  if (auto* map = std::get_if<Map>(&own)) map->expr = expr(number);
  return own;
}

const std::shared_ptr<const core::Expr>& Recorder::expr(int number) const {
  const auto found = std::ranges::lower_bound(replacements_, number, {}, &core::Replacement::node);
  const bool is_replaced = found != replacements_.end() && found->node == number;
  return is_replaced ? found->expr : node(number).as<Map>()->expr;
}

const Node* Recorder::next_expected() const {
  return follows() && size_ < std::ssize(expected_->nodes()) ? &expected_->nodes()[size_] : nullptr;
}

void Recorder::diverge() {
  if (!follows()) return;
  own_.reserve(expected_->nodes().size());
  for (int number = 0; number < size_; ++number) own_.add(node(number));
  for (const core::Replacement& replacement : replacements_)
    own_.node(replacement.node).primitive = primitive(replacement.node);
  replacements_.clear();
  expected_ = nullptr;
}

int Recorder::append(Node node) {
  diverge();
  own_.add(std::move(node));
  return size_++;
}

int Recorder::add_source(const core::Operand& operand, core::SourceKind kind) {
  const Node* next = next_expected();
  if (next != nullptr && !next->primitive && next->kind == kind && next->result == operand)
    return size_++;
  return append({.result = operand, .kind = kind});
}

bool Recorder::matches(const Node& expected, const core::Primitive& primitive,
                       std::span<const int> inputs) {
  if (!expected.primitive || expected.is_alias || !std::ranges::equal(expected.inputs, inputs))
    return false;
  const Map *ours = std::get_if<Map>(&primitive), *theirs = expected.as<Map>();
  if (ours == nullptr || theirs == nullptr) return primitive == *expected.primitive;
  if (ours->order != theirs->order) return false;
  if (ours->expr == theirs->expr || *ours->expr == *theirs->expr) return true;
  if (!core::are_alike(*ours->expr, *theirs->expr)) return false;
  replacements_.push_back({size_, ours->expr});
  return true;
}

int Recorder::add(const core::Primitive& primitive, std::span<const int> inputs) {
  const Node* next = next_expected();
  if (next != nullptr && matches(*next, primitive, inputs)) return size_++;
  operands_.clear();
  for (const int input : inputs) operands_.push_back(node(input).result);
  const core::Operand result = core::result_of(primitive, operands_);
  if (result.shape().elements() == 0) return -1;
  return append({primitive, {inputs.begin(), inputs.end()}, result});
}

int Recorder::add_alias(int number) {
  const Node* next = next_expected();
  if (next != nullptr && next->is_alias && next->inputs[0] == number) return size_++;
  const core::Operand result = node(number).result;
  return append({.primitive = core::Primitive(core::Reshape{result.shape()}),
                 .inputs = {number},
                 .result = result,
                 .is_alias = true});
}

void Recorder::skip_to(int end, std::span<const core::Replacement> replacements) {
  core::extend(replacements_, replacements);
  size_ = end;
}

std::optional<core::Graph> Recorder::finish(const std::vector<core::GraphOutput>& outputs) {
  if (follows() && next_expected() == nullptr && outputs == expected_->outputs()) return {};
  diverge();
  for (const core::GraphOutput& output : outputs) own_.add_output(output);
  return std::move(own_);
}

const core::Graph& Recorder::graph() {
  diverge();
  return own_;
}

}  // namespace ferry
