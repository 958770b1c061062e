#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "base/format.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

// A few functions that each call the next twice would otherwise make any number of nodes.
constexpr int deepest_nesting = 64;
constexpr size_t most_inlined = 1 << 20;

/// The names that one graph or function defines. A branch or a loop's body also sees those of the
/// graphs around it.
struct Scope {
  const Scope* outer = nullptr;
  std::string prefix = {};  ///< Keeps the names of different branches' parameters apart.
  std::vector<Condition> conditions = {};
  std::unordered_map<std::string_view, int> values = {};
  int loop = absent, depth = 0;
  /// The function that it is or lies in, and the node that calls that.
  const FunctionProto* function = nullptr;
  const NodeProto* caller = nullptr;

  /// A function's input that its caller leaves out is there, but `absent`.
  std::optional<int> find(std::string_view name) const {
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    return outer != nullptr ? outer->find(name) : std::nullopt;
  }

  /// Null if neither the caller nor the function gives it.
  const AttributeProto* argument(std::string_view name) const {
    if (caller == nullptr) return nullptr;
    if (const AttributeProto* given = caller->attribute(name)) return given;
    const auto found = std::ranges::find(function->defaults, name, &AttributeProto::name);
    return found != function->defaults.end() ? &*found : nullptr;
  }
};

std::string name_of(const NodeProto& node) {
  return std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

std::vector<Loop::Axis> scan_axes(const NodeProto& node, const std::string& side, size_t count) {
  std::vector<Loop::Axis> axes(count);
  for (const bool are_directions : {false, true}) {
    const std::string name = "scan_" + side + (are_directions ? "_directions" : "_axes");
    const AttributeProto* list = node.attribute(name);
    if (list == nullptr) continue;
    if (list->integers.size() != count) {
      throw Malformed(
          fmt::format("the Scan \"{}\" does not have {} {}", name_of(node), count, name));
    }
    for (size_t i = 0; i < count; ++i) {
      if (are_directions) axes[i].is_reversed = list->integers[i] != 0;
      if (!are_directions) axes[i].axis = list->integers[i];
    }
  }
  return axes;
}

class Flattener {
 public:
  Graph flatten(const ModelProto& model, const OnnxOptions& options) {
    graph_.opset = model.opset;
    for (const FunctionProto& function : model.functions)
      functions_.emplace(std::tuple(function.domain, function.name, function.overload), &function);
    Scope scope;
    define_initialisers(model.graph, scope);
    for (const ValueInfoProto& input : model.graph.inputs) {
      const int same = scope.find(input.name).value_or(absent);
      Value* stored =
          same != absent && graph_.values[same].stored != nullptr ? &graph_.values[same] : nullptr;
      if (stored == nullptr) {
        graph_.inputs.push_back(define(input.name, scope));
      } else if (model.version >= 4 && dtype_for(stored->stored->type) && !stored->is_overridable) {
        // Before that version, every initialiser had to be listed as an input too.
        stored->is_overridable = true;
        graph_.optional_inputs.push_back(same);
      }
    }
    add_nodes(model.graph.nodes, scope);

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
    const int value = scope.find(name).value_or(absent);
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

  int unnamed_value() {
    graph_.values.emplace_back();
    return static_cast<int>(graph_.values.size()) - 1;
  }

  Scope inner_scope(const Scope& outer, const char* kind) {
    if (outer.depth == deepest_nesting) {
      throw Malformed(fmt::format(
          "its graphs and functions are nested more than {} deep, or a function calls itself",
          deepest_nesting));
    }
    return {&outer,           fmt::format("{}{}.", kind, scopes_[kind]++),
            outer.conditions, {},
            outer.loop,       outer.depth + 1,
            outer.function,   outer.caller};
  }

  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    for (const NodeProto& node : nodes) {
      for (const std::string_view name : node.outputs) {
        if (!name.empty()) define(name, scope);
      }
      if (scope.function == nullptr) continue;
      inlined_ += 1 + node.inputs.size() / 8 + node.outputs.size() / 2;
      if (inlined_ > most_inlined)
        throw Malformed(fmt::format("its functions make more than {} nodes", most_inlined));
    }
    for (const NodeProto& proto : nodes) {
      Node node = node_for(with_arguments(proto, scope), scope);
      const auto function = functions_.find({proto.domain, proto.type, proto.overload});
      if (function != functions_.end()) {
        add_call(node, *function->second, scope);
      } else if (node.type == "If") {
        add_if(node, scope);
      } else if (node.type == "Loop" || (node.type == "Scan" && graph_.opset >= 9)) {
        add_loop(std::move(node), scope);
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
  }

  /// The node, with the caller's attributes in place of those that refer to them.
  const NodeProto& with_arguments(const NodeProto& proto, const Scope& scope) {
    const auto refers = [](const AttributeProto& own) { return !own.reference.empty(); };
    if (std::ranges::none_of(proto.attributes, refers)) return proto;
    NodeProto& node = graph_.made_nodes.emplace_back(NodeProto{
        proto.name, proto.type, proto.domain, proto.overload, proto.inputs, proto.outputs});
    for (const AttributeProto& own : proto.attributes) {
      const AttributeProto* given = refers(own) ? scope.argument(own.reference) : &own;
      if (given == nullptr) continue;
      node.attributes.emplace_back(*given).name = own.name;
      inlined_ += (given->integers.size() + given->reals.size() + given->texts.size()) / 16;
    }
    return node;
  }

  static Node node_for(const NodeProto& proto, const Scope& scope) {
    Node node = {&proto, name_of(proto), std::string(proto.type)};
    if (!proto.is_standard()) node.type = fmt::format("{}.{}", proto.domain, proto.type);
    node.conditions = scope.conditions;
    node.within = scope.loop;
    for (const std::string_view name : proto.inputs) {
      node.inputs.push_back(scope.find(name).value_or(absent));
      if (name.empty() || scope.find(name)) continue;
      throw Malformed(
          fmt::format("node \"{}\" reads \"{}\", which nothing gives", node.name, name));
    }
    for (const std::string_view name : proto.outputs)
      node.outputs.push_back(scope.find(name).value_or(absent));
    return node;
  }

  /// One that does part of another's work.
  Node& add_part(const Node& whole, std::string type, std::vector<int> inputs,
                 std::vector<int> outputs) {
    return graph_.nodes.emplace_back(Node{.proto = whole.proto,
                                          .name = whole.name,
                                          .type = std::move(type),
                                          .inputs = std::move(inputs),
                                          .outputs = std::move(outputs),
                                          .conditions = whole.conditions,
                                          .within = whole.within});
  }

  void add_call(const Node& node, const FunctionProto& function, const Scope& outer) {
    if (node.inputs.size() > function.inputs.size() ||
        node.outputs.size() > function.outputs.size()) {
      throw Malformed(fmt::format("node \"{}\" has more inputs or outputs than the function {}",
                                  node.name, node.type));
    }
    Scope scope = inner_scope(outer, "call");
    scope.outer = nullptr;
    scope.function = &function;
    scope.caller = node.proto;
    inlined_ += function.inputs.size() / 8;
    for (size_t i = 0; i < function.inputs.size(); ++i)
      scope.values.emplace(function.inputs[i], i < node.inputs.size() ? node.inputs[i] : absent);
    add_nodes(function.nodes, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != absent)
        add_part(node, "Identity", {output_of(function.outputs[i], scope)}, {node.outputs[i]});
    }
  }

  /// What a Loop and a Scan have in common. It gives a Scan's node a Loop's first two inputs.
  static Loop loop_for(Node& node, const GraphProto& body) {
    const bool is_scan = node.type == "Scan";
    const AttributeProto* count = node.proto->attribute("num_scan_inputs");
    const int64_t scanned =
        is_scan && count != nullptr && !count->integers.empty() ? count->integers[0] : 0;
    if (is_scan) node.inputs.insert(node.inputs.begin(), 2, absent);
    node.inputs.resize(std::max<size_t>(node.inputs.size(), 2), absent);
    const int64_t given = std::ssize(node.inputs) - 2;
    const int64_t results = std::ssize(body.outputs) - (is_scan ? 0 : 1);
    if (scanned < (is_scan ? 1 : 0) || scanned > given || results < given - scanned ||
        results < std::ssize(node.outputs) ||
        std::ssize(body.inputs) != given + (is_scan ? 0 : 2) ||
        std::count(node.inputs.begin() + 2, node.inputs.end(), absent) > 0) {
      throw Malformed(fmt::format("the inputs and outputs of the {} \"{}\" do not fit its body's",
                                  node.type, node.name));
    }
    node.outputs.resize(results, absent);
    Loop loop{.states = static_cast<size_t>(given - scanned)};
    loop.scanned = scan_axes(*node.proto, "input", scanned);
    loop.stacked = scan_axes(*node.proto, "output", results - loop.states);
    for (const ValueInfoProto& slice : std::span(body.outputs).last(loop.stacked.size()))
      loop.stacked_slices.push_back({std::string(slice.name), dtype_for(slice.type), slice.shape});
    return loop;
  }

  void add_loop(Node node, const Scope& outer) {
    const AttributeProto* attribute = node.proto->attribute("body");
    if (attribute == nullptr || attribute->graphs.size() != 1)
      throw Malformed(fmt::format("the {} \"{}\" has no body", node.type, node.name));
    const GraphProto& body = attribute->graphs[0];
    const bool is_scan = node.type == "Scan";
    Scope scope = inner_scope(outer, "body");
    scope.conditions.clear();
    scope.loop = static_cast<int>(graph_.loops.size());
    graph_.loops.push_back(loop_for(node, body));

    std::vector<int> inputs;
    if (is_scan) inputs.push_back(unnamed_value());
    for (const ValueInfoProto& input : body.inputs) inputs.push_back(define(input.name, scope));
    if (!is_scan) {
      const auto is_list = [&](int i) {
        return body.inputs[i].shape && body.inputs[i].shape->size() == 1;
      };
      if (is_list(0)) graph_.loops[scope.loop].counter_shape = {1};
      // A step runs only if its condition holds.
      TensorProto& condition = graph_.made_tensors.emplace_back(
          TensorProto{.name = body.inputs[1].name, .type = 9, .bytes = {"\1"}});
      if (is_list(1)) condition.sizes.assign(1, 1);
      graph_.values[inputs[1]].stored = &condition;
      inputs.erase(inputs.begin() + 1);
    }
    const auto add_end = [&](const char* type, std::string_view roles, std::vector<int> from,
                             std::vector<int> to) {
      Node& end = add_part(node, type, std::move(from), std::move(to));
      end.roles = roles;
      end.is_never_fixed = true;
      end.loop = scope.loop;
    };
    add_end("LoopStart", "HHx*", node.inputs, inputs);
    define_initialisers(body, scope);
    add_nodes(body.nodes, scope);
    std::vector<int> results = {inputs[0]};
    if (is_scan) results.push_back(absent);
    for (const ValueInfoProto& output : body.outputs)
      results.push_back(output_of(output.name, scope));
    add_end(is_scan ? "Scan" : "Loop", "oHx*", results, node.outputs);
  }

  void add_if(const Node& node, const Scope& scope) {
    if (node.inputs.size() != 1 || node.inputs[0] == absent) {
      throw Malformed(fmt::format("the If \"{}\" does not have one condition", node.name));
    }
    const std::vector<int> if_true = add_branch(node, scope, true);
    const std::vector<int> if_false = add_branch(node, scope, false);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      add_part(node, node.type, {node.inputs[0], if_true[i], if_false[i]}, {node.outputs[i]});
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
    Scope scope = inner_scope(outer, "branch");
    scope.conditions.push_back({node.inputs[0], wanted});
    define_initialisers(branch->graphs[0], scope);
    add_nodes(branch->graphs[0].nodes, scope);
    std::vector<int> outputs;
    for (const ValueInfoProto& output : branch->graphs[0].outputs) {
      outputs.push_back(output_of(output.name, scope));
    }
    return outputs;
  }

  Graph graph_;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*>
      functions_;
  std::map<std::string_view, int> scopes_;  ///< How many there have been of each kind.
  size_t inlined_ = 0;
};

}  // namespace

Graph flattened(const ModelProto& model, const OnnxOptions& options) {
  return Flattener().flatten(model, options);
}

}  // namespace ferry::onnx
