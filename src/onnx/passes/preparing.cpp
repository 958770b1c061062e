#include <cctype>
#include <map>
#include <unordered_map>

#include "base/format.hpp"
#include "onnx/file/source.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

/// All that a model needs and ferry lacks, each thing once.
class Lacks {
 public:
  void add(const std::string& what, const char* kind, std::string_view name) {
    Users& users = lacks_[what];
    if (users.count++ == 0) users.first = fmt::format("{} \"{}\"", kind, name);
  }

  void throw_if_any(const std::string& file, int64_t opset) const {
    if (lacks_.empty()) return;
    std::string message =
        fmt::format("Cannot load {}, of opset {}. ferry does not support:", file, opset);
    for (const auto& [what, users] : lacks_) {
      message += fmt::format("\n  {}, in {}", what, users.first);
      if (users.count > 1) message += fmt::format(" and {} more", users.count - 1);
    }
    throw FileError(message);
  }

 private:
  struct Users {
    std::string first;
    int count = 0;
  };
  std::map<std::string, Users> lacks_;
};

void check_arity(const Node& node, const Operator& op, Attributes& attributes) {
  const bool repeats = op.inputs.ends_with('*');
  const size_t listed = op.inputs.size() - (repeats ? 1 : 0);
  for (size_t i = 0; i < std::max(listed, node.inputs.size()); ++i) {
    const bool is_given = i < node.inputs.size() && node.inputs[i] != absent;
    if (i >= listed && !repeats) {
      if (is_given) return attributes.refuse(fmt::format("with {} inputs", node.inputs.size()));
    } else if (!is_given && std::islower(op.inputs[std::min(i, listed - 1)]) != 0) {
      return attributes.refuse(fmt::format("without input {}", i));
    }
  }
  for (size_t i = op.most_outputs; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    return attributes.refuse(fmt::format("with {} outputs", node.outputs.size()));
  }
}

void prepare_node(Node& node, int64_t opset, const Source& source, Lacks& lacks) {
  const Operator* op = find_operator(node.type);
  if (op == nullptr) return lacks.add("the operator " + node.type, "node", node.name);
  if (opset < op->since) {
    return lacks.add(fmt::format("{} before opset {}", node.type, op->since), "node", node.name);
  }
  if (opset > newest_opset) {
    return lacks.add(fmt::format("opsets after {}", newest_opset), "node", node.name);
  }
  Attributes attributes(*node.proto, opset, source);
  check_arity(node, *op, attributes);
  while (!node.inputs.empty() && node.inputs.back() == absent) node.inputs.pop_back();
  node.roles = op->inputs;
  node.lowering = op->prepare(attributes);
  if (node.type == "Cast" && attributes.refusals().empty()) node.cast_to = attributes.dtype("to");
  for (const std::string& refusal : attributes.refusals()) {
    lacks.add(node.type + " " + refusal, "node", node.name);
  }
}

void describe(OnnxPort& port, const ValueInfoProto& info, const char* kind, Lacks& lacks) {
  port.dtype = dtype_for(info.type);
  port.shape = info.shape;
  if (!info.container.empty()) {
    lacks.add(fmt::format("the type {}", info.container), kind, port.name);
  } else if (!port.dtype && info.type != 0) {
    lacks.add("the type " + type_name(info.type), kind, port.name);
  }
  if (port.shape && port.shape->size() > Shape::max_rank) {
    lacks.add(fmt::format("more than {} axes", Shape::max_rank), kind, port.name);
  }
}

void describe_ports(Graph& graph, const GraphProto& proto, Lacks& lacks) {
  std::unordered_map<std::string_view, const ValueInfoProto*> infos;
  for (const auto* list : {&proto.inputs, &proto.outputs, &proto.inner_values}) {
    for (const ValueInfoProto& info : *list) infos.emplace(info.name, &info);
  }
  for (const int input : graph.inputs) {
    OnnxPort& port = graph.input_ports.emplace_back(OnnxPort{graph.values[input].name});
    describe(port, *infos.at(port.name), "input", lacks);
  }
  for (OnnxPort& port : graph.output_ports) {
    if (infos.contains(port.name)) describe(port, *infos.at(port.name), "output", lacks);
  }
}

}  // namespace

void prepare(Graph& graph, const ModelProto& model, const Source& source) {
  Lacks lacks;
  for (Node& node : graph.nodes) prepare_node(node, graph.opset, source, lacks);
  describe_ports(graph, model.graph, lacks);
  const std::vector<bool> is_used = used_values(graph);
  for (size_t number = 0; number < graph.values.size(); ++number) {
    const TensorProto* stored = graph.values[number].stored;
    if (!is_used[number] || stored == nullptr || dtype_for(stored->type)) continue;
    lacks.add("the type " + type_name(stored->type), "tensor", stored->name);
  }
  lacks.throw_if_any(source.name(), graph.opset);
}

}  // namespace ferry::onnx
