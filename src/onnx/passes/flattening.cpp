#include <unordered_map>

#include "base/format.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

/// The names that one graph defines. A branch also sees those of the graphs around it.
struct Scope {
  const Scope* outer = nullptr;
  std::string prefix = {};  ///< Keeps the names of different branches' parameters apart.
  std::vector<Condition> conditions = {};
  std::unordered_map<std::string_view, int> values = {};

  int find(std::string_view name) const {
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    return outer != nullptr ? outer->find(name) : absent;
  }
};

std::string name_of(const NodeProto& node) {
  return std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

class Flattener {
 public:
  Graph flatten(const ModelProto& model, const OnnxOptions& options) {
    graph_.opset = model.opset;
    Scope scope;
    define_initialisers(model.graph, scope);
    for (const ValueInfoProto& input : model.graph.inputs) {
      // Before IR version 4, every initialiser was listed as an input too.
      const int same = scope.find(input.name);
      if (same != absent && graph_.values[same].stored != nullptr) continue;
      graph_.inputs.push_back(define(input.name, scope));
    }
    add_nodes(model.graph, scope);

    std::vector<std::string> outputs = options.outputs;
    if (outputs.empty()) {
      for (const ValueInfoProto& output : model.graph.outputs) outputs.emplace_back(output.name);
    }
    for (const std::string& name : outputs) {
      graph_.outputs.push_back(output_of(name, scope));
      graph_.output_ports.push_back({name});
    }
    return std::move(graph_);
  }

 private:
  int define(std::string_view name, Scope& scope) {
    const int number = static_cast<int>(graph_.values.size());
    if (name.empty()) throw Malformed("an input or a stored tensor has no name");
    if (!scope.values.emplace(name, number).second) {
      throw Malformed(fmt::format("the value \"{}\" is defined twice", name));
    }
    graph_.values.push_back({scope.prefix + std::string(name)});
    return number;
  }

  static int output_of(std::string_view name, const Scope& scope) {
    const int value = scope.find(name);
    if (value == absent) throw Malformed(fmt::format("nothing gives the output \"{}\"", name));
    return value;
  }

  void define_initialisers(const GraphProto& graph, Scope& scope) {
    if (graph.has_sparse_initialisers) throw Malformed("ferry does not support sparse tensors");
    for (const TensorProto& tensor : graph.initialisers) {
      const int number = define(tensor.name, scope);
      graph_.values[number].stored = &tensor;
    }
  }

  void add_nodes(const GraphProto& graph, Scope& scope) {
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) {
        if (!name.empty()) define(name, scope);
      }
    }
    for (const NodeProto& proto : graph.nodes) {
      Node node = node_for(proto, scope);
      if (node.type == "If") {
        add_if(node, scope);
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
  }

  static Node node_for(const NodeProto& proto, const Scope& scope) {
    Node node = {&proto, name_of(proto), std::string(proto.type)};
    if (!proto.is_standard()) node.type = fmt::format("{}.{}", proto.domain, proto.type);
    node.conditions = scope.conditions;
    for (const std::string_view name : proto.inputs) {
      node.inputs.push_back(scope.find(name));
      if (node.inputs.back() != absent || name.empty()) continue;
      throw Malformed(
          fmt::format("node \"{}\" reads \"{}\", which nothing gives", node.name, name));
    }
    for (const std::string_view name : proto.outputs) node.outputs.push_back(scope.find(name));
    return node;
  }

  void add_if(const Node& node, const Scope& scope) {
    if (node.inputs.size() != 1 || node.inputs[0] == absent) {
      throw Malformed(fmt::format("the If \"{}\" does not have one condition", node.name));
    }
    const std::vector<int> if_true = add_branch(node, scope, true);
    const std::vector<int> if_false = add_branch(node, scope, false);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      graph_.nodes.push_back({node.proto,
                              node.name,
                              node.type,
                              {node.inputs[0], if_true[i], if_false[i]},
                              {node.outputs[i]},
                              node.conditions});
    }
  }

  std::vector<int> add_branch(const Node& node, const Scope& outer, bool wanted) {
    const char* name = wanted ? "then_branch" : "else_branch";
    const AttributeProto* branch = node.proto->attribute(name);
    if (branch == nullptr || branch->graphs.size() != 1 ||
        branch->graphs[0].outputs.size() != node.outputs.size()) {
      throw Malformed(fmt::format("the If \"{}\" has no {} with {} outputs", node.name, name,
                                  node.outputs.size()));
    }
    Scope scope = {&outer, fmt::format("branch{}.", branches_++), outer.conditions};
    scope.conditions.push_back({node.inputs[0], wanted});
    define_initialisers(branch->graphs[0], scope);
    add_nodes(branch->graphs[0], scope);
    std::vector<int> outputs;
    for (const ValueInfoProto& output : branch->graphs[0].outputs) {
      outputs.push_back(output_of(output.name, scope));
    }
    return outputs;
  }

  Graph graph_;
  int branches_ = 0;
};

}  // namespace

Graph flattened(const ModelProto& model, const OnnxOptions& options) {
  return Flattener().flatten(model, options);
}

}  // namespace ferry::onnx
