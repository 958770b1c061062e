#include "compile/passes/rewriting.hpp"

namespace ferry::core {

int Rewriting::append(Node node) {
  origins_.push_back(origin_);
  return graph_.add(std::move(node));
}

int Rewriting::add(Node node) {
  if (node.primitive) {
    std::vector<Operand> operands;
    operands.reserve(node.inputs.size());
    for (const int input : node.inputs) operands.push_back(result(input));
    node.result = result_of(*node.primitive, operands);
  }
  return append(std::move(node));
}

void Rewriting::replace(SimplifiedGraph& old, const std::function<int(int)>& place_of) {
  for (GraphOutput output : old.graph.outputs()) {
    output.node = place_of(output.node);
    if (output.overwrites) output.overwrites = place_of(*output.overwrites);
    graph_.add_output(output);
  }
  for (int& source : old.sources) source = place_of(source);
  old.graph = std::move(graph_);
  old.origins = std::move(origins_);
}

}  // namespace ferry::core
