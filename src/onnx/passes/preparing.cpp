#include <algorithm>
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

void prepare_node(Node& node, const ModelProto& model, const Source& source, Lacks& lacks) {
  const int64_t opset = model.opset;
  if (!node.roles.empty()) return;  // An earlier pass made it.
  if (node.type == "Scan") return lacks.add("Scan before opset 9", "node", node.name);
  const Operator* op = find_operator(node.type);
  if (op == nullptr) return lacks.add("the operator " + node.type, "node", node.name);
  if (opset < op->since) {
    return lacks.add(fmt::format("{} before opset {}", node.type, op->since), "node", node.name);
  }
  if (opset > newest_opset) {
    return lacks.add(fmt::format("opsets after {}", newest_opset), "node", node.name);
  }
  Attributes attributes(*node.proto, model, source);
  check_arity(node, *op, attributes);
  while (!node.inputs.empty() && node.inputs.back() == absent) node.inputs.pop_back();
  node.roles = op->inputs;
  node.is_never_fixed = op->is_never_fixed;
  node.lowering = op->prepare(attributes);
  if (node.type == "Cast" && attributes.refusals().empty()) node.cast_to = attributes.dtype("to");
  for (const std::string& refusal : attributes.refusals()) {
    lacks.add(node.type + " " + refusal, "node", node.name);
  }
}

/// Only the sequence operators, branches and loops' states take sequences.
void mark_sequences(Graph& graph, Lacks& lacks) {
  const auto is_sequence = [&](int value) {
    return value != absent && graph.values[value].is_sequence;
  };
  for (const Node& node : graph.nodes) {
    const size_t states = node.loop != absent ? graph.loops[node.loop].states : 0;
    const auto mark = [&](size_t output) {
      if (output < node.outputs.size() && node.outputs[output] != absent)
        graph.values[node.outputs[output]].is_sequence = true;
    };
    if (node.is_one_of({"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert",
                        "SplitToSequence"})) {
      mark(0);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_sequence(node.inputs[i]) || node.roles.empty()) continue;
      if (node.type == "If" && i > 0) {
        mark(0);
      } else if (i >= 2 && i < 2 + states) {
        mark(node.type == "LoopStart" ? i - 1 : i - 2);
      } else if (i > 0 || !node.is_one_of({"ConcatFromSequence", "SequenceAt", "SequenceErase",
                                           "SequenceInsert", "SequenceLength"})) {
        lacks.add(node.type + " of a sequence", "node", node.name);
      }
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (is_sequence(graph.outputs[i]))
      lacks.add("a sequence as a result", "output", graph.output_ports[i].name);
  }
}

/// They are unpacked to bytes, which would give any other operator the wrong range.
void check_narrow_integers(const Graph& graph, Lacks& lacks) {
  const std::vector<int> producers = producers_of(graph);
  const auto is_narrow = [&](int value) {
    return value != absent && producers[value] != absent &&
           graph.nodes[producers[value]].type == "Unpack";
  };
  const std::string lack = "integers of under 8 bits, except to be dequantised";
  for (const Node& node : graph.nodes) {
    if (!node.is_one_of({"Cast", "DequantizeLinear", "com.microsoft.GatherBlockQuantized"}) &&
        std::ranges::any_of(node.inputs, is_narrow)) {
      lacks.add(lack, "node", node.name);
    }
  }
  for (const int output : graph.outputs) {
    if (is_narrow(output)) lacks.add(lack, "output", graph.values[output].name);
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
  for (const int input : graph.optional_inputs) {
    const ValueInfoProto& info = *infos.at(graph.values[input].name);
    graph.optional_ports.push_back(
        {std::string(info.name), dtype_for(graph.values[input].stored->type), info.shape});
  }
  for (OnnxPort& port : graph.output_ports) {
    if (infos.contains(port.name)) describe(port, *infos.at(port.name), "output", lacks);
  }
}

}  // namespace

void prepare(Graph& graph, const ModelProto& model, const Source& source) {
  Lacks lacks;
  for (Node& node : graph.nodes) prepare_node(node, model, source, lacks);
  mark_sequences(graph, lacks);
  check_narrow_integers(graph, lacks);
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
