#include "optim/rematerialiser.hpp"

#include "tensor/jit/trace.hpp"

namespace ferry {

Rematerialiser::Rematerialiser() {
  if (Trace* trace = Trace::current()) first_node_ = trace->graph().nodes().size();
}

Tensor Rematerialiser::copy_of(const Tensor& x) {
  detail::TensorData data = Internals::data(x);
  if (!data.is_traced() || Trace::current() == nullptr) return x;
  data.node = copy_of_node(Trace::current()->node_of(x));
  return Internals::make_tensor(std::move(data));
}

int Rematerialiser::copy_of_node(int number) {
  if (const auto known = copies_.find(number); known != copies_.end()) return known->second;
  core::Graph& graph = Trace::current()->graph();
  core::Node node = graph.nodes()[number];
  const bool is_elementwise = node.primitive && std::holds_alternative<core::Map>(*node.primitive);
  // The graph merges equal operations, unless their inputs are aliases.
  if (!is_elementwise || number < first_node_) return copies_[number] = graph.add_alias(number);
  for (int& input : node.inputs) {
    // What is broadcast is small, and cheaper to keep.
    if (graph.nodes()[input].result.shape() == node.result.shape()) input = copy_of_node(input);
  }
  return copies_[number] = graph.add(*node.primitive, std::move(node.inputs), node.result);
}

}  // namespace ferry
