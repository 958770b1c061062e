#include "text/template/renderer.hpp"

#include <deque>

#include "text/template/builtins/builtins.hpp"
#include "text/template/builtins/operators.hpp"
#include "text/template/builtins/printing.hpp"
#include "text/template/nesting.hpp"

namespace ferry::text::jinja {
namespace {

/// The template, each turn of a loop and each call of a macro have one. An "if" has none.
struct Scope {
  const Scope* outer = nullptr;
  Variables variables = {};

  const Value* find(std::string_view name) const {
    const auto found = variables.find(name);
    if (found != variables.end()) return &found->second;
    return outer == nullptr ? nullptr : outer->find(name);
  }
};

enum class Flow { onward, leave, next_turn };

class Renderer {
 public:
  Renderer(Variables globals, Budget budget, const std::tm& now)
      : top_{nullptr, std::move(globals)}, budget_(budget), now_(now) {}

  MarkedText render(const Body& body) {
    MarkedText out;
    try {
      run(body, top_, out);
    } catch (const Fault& fault) {
      throw Fault(fault.what(), line_);
    }
    return out;
  }

 private:
  Flow run(const Body& body, Scope& scope, MarkedText& out) {
    const Nesting::Level level(nesting_);
    for (const Statement& statement : body) {
      line_ = statement.line;
      budget_.spend(Budget::step);
      if (const Flow flow = run(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement, Scope& scope, MarkedText& out) {
    using Kind = Statement::Kind;
    switch (statement.kind) {
      case Kind::output: print(evaluate(statement.expressions[0], scope), out, budget_); break;
      case Kind::branch: return run_branch(statement, scope, out);
      case Kind::loop: return run_loop(statement, scope, out);
      case Kind::assign: assign(statement.names, value_to_set(statement, scope), scope); break;
      case Kind::update: update(statement, scope); break;
      case Kind::macro: set(scope.variables, statement.names[0], &statement); break;
      case Kind::scope: print(output_of(statement.bodies[0], {&scope}), out, budget_); break;
      case Kind::leave: return Flow::leave;
      case Kind::next_turn: return Flow::next_turn;
    }
    return Flow::onward;
  }

  Value output_of(const Body& body, Scope scope) {
    const int line = line_;
    MarkedText out;
    run(body, scope, out);
    line_ = line;
    return out;
  }

  Flow run_branch(const Statement& branch, Scope& scope, MarkedText& out) {
    size_t chosen = 0;
    while (chosen < branch.expressions.size() &&
           !evaluate(branch.expressions[chosen], scope).is_true())
      ++chosen;
    return chosen < branch.bodies.size() ? run(branch.bodies[chosen], scope, out) : Flow::onward;
  }

  Flow run_loop(const Statement& loop, const Scope& scope, MarkedText& out) {
    std::vector<Value> chosen = elements_of(evaluate(loop.expressions[0], scope), budget_);
    if (loop.expressions.size() > 1) {
      std::erase_if(chosen, [&](const Value& item) {
        Scope trial = {&scope};
        assign(loop.names, item, trial);
        return !evaluate(loop.expressions[1], trial).is_true();
      });
    }
    if (chosen.empty() && loop.bodies.size() > 1) {
      Scope inner = {&scope};
      return run(loop.bodies[1], inner, out);
    }
    const auto list = std::make_shared<const Value>(List{std::move(chosen)});
    int64_t index = 0;
    for (const Value& item : list->as<List>()->items) {
      Scope turn = {&scope};
      assign(loop.names, item, turn);
      set(turn.variables, "loop", Loop{list, index++});
      if (run(loop.bodies[0], turn, out) == Flow::leave) break;
    }
    return Flow::onward;
  }

  Value value_to_set(const Statement& statement, const Scope& scope) {
    return statement.bodies.empty() ? evaluate(statement.expressions[0], scope)
                                    : output_of(statement.bodies[0], {&scope});
  }

  void set(Variables& variables, std::string_view name, Value value) {
    budget_.spend(Budget::step + name.size());
    variables.insert_or_assign(std::string(name), std::move(value));
  }

  void assign(const std::vector<std::string>& names, const Value& value, Scope& scope) {
    if (names.size() == 1) return set(scope.variables, names[0], value);
    const std::vector<Value> parts = elements_of(value, budget_);
    if (parts.size() != names.size())
      throw Fault(fmt::format("{} values are given to {} names", parts.size(), names.size()));
    for (size_t i = 0; i < names.size(); ++i) set(scope.variables, names[i], parts[i]);
  }

  void update(const Statement& statement, const Scope& scope) {
    const Value space = variable(statement.names[0], scope);
    if (!space.is<Variables*>()) throw expected("a namespace", space);
    set(**space.as<Variables*>(), statement.names[1], value_to_set(statement, scope));
  }

  Value variable(const std::string& name, const Scope& scope) {
    budget_.spend(name.size());
    if (const Value* found = scope.find(name)) return *found;
    // A global function is a macro without a body. It is only ever called by its own name.
    if (is_function(name)) return static_cast<const Statement*>(nullptr);
    return Undefined{name};
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const Nesting::Level level(nesting_);
    budget_.spend(Budget::step);
    const std::string& name = expression.name;
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Kind::constant: return expression.value;
      case Kind::variable: return variable(name, scope);
      case Kind::conditional: return operand(operand(0).is_true() ? 1 : 2);
      case Kind::binary: {
        Value left = operand(0);
        if (name != "and" && name != "or") return apply_operator(name, left, operand(1), budget_);
        return left.is_true() == (name == "or") ? left : operand(1);
      }
      default: break;
    }
    std::vector<Value> values;
    values.reserve(expression.operands.size());
    for (size_t i = 0; i < expression.operands.size(); ++i) values.push_back(operand(i));
    return combine(expression, std::move(values), scope);
  }

  /// For an expression that needs the values of all its operands.
  Value combine(const Expression& expression, std::vector<Value> values, const Scope& scope) {
    using Kind = Expression::Kind;
    switch (expression.kind) {
      case Kind::list: return List{std::move(values)};
      case Kind::tuple: return List{std::move(values), List::Kind::tuple};
      case Kind::dict: {
        Dict dict;
        for (size_t i = 0; i < values.size(); i += 2)
          set_item(dict, values[i], values[i + 1], budget_);
        return dict;
      }
      case Kind::item: return item_of(values[0], values[1], budget_);
      case Kind::slice: return slice_of(values[0], values[1], values[2], values[3], budget_);
      case Kind::unary:
        if (expression.name == "not") return !values[0].is_true();
        return apply_operator(expression.name, int64_t{0}, values[0], budget_);
      case Kind::method:
        return call_method(values[0], arguments_of(expression, values, 1), budget_);
      case Kind::filter:
        return apply_filter(values[0], arguments_of(expression, values, 1), budget_);
      case Kind::test: return passes_test(values[0], arguments_of(expression, values, 1), budget_);
      default: return call(arguments_of(expression, values, 0), scope);
    }
  }

  static CallArguments arguments_of(const Expression& call, const std::vector<Value>& values,
                                    size_t first) {
    auto named = values.end() - std::ssize(call.keywords);
    CallArguments arguments = {call.name, {values.begin() + first, named}};
    for (const std::string& keyword : call.keywords)
      arguments.named.emplace_back(keyword, *named++);
    return arguments;
  }

  Value call(const CallArguments& arguments, const Scope& scope) {
    if (const Value* callee = scope.find(arguments.callee)) {
      const auto* macro = callee->as<const Statement*>();
      if (macro == nullptr || *macro == nullptr)
        throw unsupported("calling the variable", arguments.callee);
      return call_macro(**macro, arguments);
    }
    Value result = call_function(arguments, budget_, now_);
    if (arguments.callee != "namespace") return result;
    Variables& space = namespaces_.emplace_back();
    const Dict& dict = *result.as<Dict>();
    for (size_t i = 0; i < dict.keys.size(); ++i)
      set(space, dict.keys[i].text().view(), dict.values[i]);
    return &space;
  }

  Value call_macro(const Statement& macro, const CallArguments& arguments) {
    const std::vector<std::string_view> parameters(macro.names.begin() + 1, macro.names.end());
    budget_.spend(parameters.size(), arguments.named.size());
    const std::vector<Value> values = arguments.bind(parameters);
    Scope scope = {&top_};
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool is_given = i < arguments.positional.size() || !values[i].is<Undefined>();
      set(scope.variables, parameters[i],
          is_given ? values[i] : evaluate(macro.expressions[i], scope));
    }
    return output_of(macro.bodies[0], std::move(scope));
  }

  Scope top_;
  Budget budget_;
  std::tm now_;
  std::deque<Variables> namespaces_;
  Nesting nesting_ = {256, "it recurses or nests too deeply, and was stopped"};
  int line_ = 1;
};

}  // namespace

MarkedText render(const Body& body, Variables globals, Budget budget, const std::tm& now) {
  return Renderer(std::move(globals), budget, now).render(body);
}

}  // namespace ferry::text::jinja
