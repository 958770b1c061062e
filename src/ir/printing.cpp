#include "ir/printing.hpp"

#include "base/format.hpp"
#include "base/overloaded.hpp"

namespace ferry::core {
namespace {

const char* name_of(Reducer reducer) {
  constexpr const char* names[] = {"sum", "mean", "variance", "max", "min", "argmax", "argmin"};
  return names[static_cast<int>(reducer)];
}

/// `terms` has the text of each earlier instruction.
std::string text_of(const Instruction& instruction, const std::vector<std::string>& terms) {
  const auto& [op, dtype, args, payload] = instruction;
  if (op == ScalarOp::constant)
    return is_floating(dtype) ? fmt::format("{:g}", instruction.real()) : fmt::to_string(payload);
  if (op == ScalarOp::input && payload < 26) return {static_cast<char>('a' + payload)};
  if (arity(op) == 0) return fmt::format("{}{}", name_of(op), payload);
  const std::string name = op == ScalarOp::cast ? to_string(dtype) : name_of(op);
  if (arity(op) == 2 && name.size() <= 2)
    return fmt::format("({} {} {})", terms[args[0]], name, terms[args[1]]);
  std::vector<std::string_view> arguments(arity(op));
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = terms[args[i]];
  return fmt::format("{}({})", name, fmt::join(arguments, ", "));
}

void add_listing(std::string& text, const Graph& graph, std::span<const std::string> layers,
                 const std::string& indent) {
  constexpr const char* sources[] = {"cell", "captured tensor", "argument", "number"};
  for (size_t number = 0; number < graph.nodes().size(); ++number) {
    const Node& node = graph.nodes()[number];
    std::string work = node.result.is_iota ? "iota" : sources[static_cast<int>(node.kind)];
    if (node.primitive) work = node.is_alias ? "alias" : describe(*node.primitive);
    if (!node.inputs.empty()) work += fmt::format(" of %{}", fmt::join(node.inputs, ", %"));
    if (!layers.empty() && !layers[number].empty()) work += "  # " + layers[number];
    text += fmt::format("{}%{}: {} = {}\n", indent, number, describe(node.result), work);
    if (const auto* scan = node.as<Scan>()) add_listing(text, *scan->body, {}, indent + "    ");
  }
  for (const GraphOutput& output : graph.outputs()) {
    text += output.overwrites
                ? fmt::format("{}set %{} to %{}\n", indent, *output.overwrites, output.node)
                : fmt::format("{}return %{}\n", indent, output.node);
  }
}

}  // namespace

const char* name_of(ScalarOp op) {
  // clang-format off
  constexpr const char* names[] = {
      "input", "root", "constant", "cast", "-", "abs", "floor", "sqrt", "exp", "expm1", "log",
      "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "+", "-", "*", "/", "pow", "maximum", "minimum", "&",
      "|", "^", ">>", "<", "<=", "==", "!=", "where"};
  // clang-format on
  static_assert(std::size(names) == static_cast<size_t>(ScalarOp::select) + 1);
  return names[static_cast<int>(op)];
}

std::string describe(const Expr& expr) {
  // A term that is used twice is printed twice, so the text could double with each instruction.
  constexpr size_t longest = 200;
  std::vector<std::string> terms;
  for (const Instruction& instruction : expr.code) {
    std::string text = text_of(instruction, terms);
    terms.push_back(text.size() > longest ? text.substr(0, longest) + "..." : std::move(text));
  }
  const std::string& whole = terms[expr.results[0]];
  return whole.starts_with('(') && whole.ends_with(')') ? whole.substr(1, whole.size() - 2) : whole;
}

std::string describe(const Primitive& primitive) {
  using Text = std::string;
  constexpr const char* directions[] = {"forward", "data gradient", "weight gradient"};
  constexpr const char* indexings[] = {"gather", "scatter", "running sums", "argsort"};
  return std::visit(
      Overloaded{
          [](const Reshape&) -> Text { return "reshape"; },
          [](const Permute& op) { return fmt::format("permute {}", op.axes); },
          [](const Broadcast&) -> Text { return "broadcast"; },
          [](const Slice& op) { return fmt::format("slice from {} along {}", op.start, op.axis); },
          [](const Unfold&) -> Text { return "windows"; },
          [](const Part&) -> Text { return "part"; },
          [](const Map& op) { return describe(*op.expr); },
          [](const Reduce& op) { return fmt::format("{} over {}", name_of(op.reducer), op.axes); },
          [](const Fold&) -> Text { return "fold"; },
          [](const Matmul&) -> Text { return "matmul"; },
          [&](const Convolution& op) {
            return fmt::format("convolution {}", directions[static_cast<int>(op.direction)]);
          },
          [](const Concatenate& op) { return fmt::format("concatenation along {}", op.axis); },
          [&](const Indexing& op) -> Text { return indexings[static_cast<int>(op.kind)]; },
          [](const SliceUpdate& op) { return fmt::format("slice update along {}", op.axis); },
          [](const Scan& op) { return fmt::format("scan over {} steps", op.steps); },
          [](const Collective& op) -> Text {
            return op.finishes ? "finish of an exchange" : "start of an exchange";
          },
          [](const Composite& op) { return Text(op.name); }},
      primitive);
}

std::string describe(const Operand& operand) {
  return fmt::format("{} {}", operand.dtype, operand.shape());
}

std::string listing(const Graph& graph, std::span<const std::string> layers) {
  std::string text;
  add_listing(text, graph, layers, "");
  return text;
}

}  // namespace ferry::core
