// Jinja's tests, which follow "is".

#include "text/template/builtins/builtins.hpp"
#include "text/template/builtins/operators.hpp"

namespace ferry::text::jinja {

bool passes_test(const Value& subject, const CallArguments& arguments, Budget& budget) {
  constexpr std::pair<std::string_view, std::string_view> comparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  const std::string_view name = arguments.callee;
  for (const auto& [word, symbol] : comparisons) {
    if (name != word && name != symbol) continue;
    return apply_operator(symbol, subject, arguments.take("other")[0], budget).is_true();
  }
  const auto divides = [&](const Value& divisor) {
    return !apply_operator("%", subject, divisor, budget).is_true();
  };
  if (name == "divisibleby") return divides(arguments.take("num")[0]);
  if (!arguments.positional.empty() || !arguments.named.empty())
    throw unsupported("with arguments the test", name);
  if (name == "even" || name == "odd") return divides(int64_t{2}) == (name == "even");
  if (name == "defined") return !subject.is<Undefined>();
  if (name == "undefined") return subject.is<Undefined>();
  if (name == "none") return subject.is<None>();
  if (name == "boolean") return subject.is<bool>();
  if (name == "true" || name == "false")
    return subject.is<bool>() && subject.is_true() == (name == "true");
  if (name == "integer") return subject.is<int64_t>();
  if (name == "float") return subject.is<double>();
  if (name == "number") return subject.is_number();
  if (name == "string") return subject.is<MarkedText>();
  if (name == "mapping") return subject.is<Dict>();
  if (name == "iterable" || name == "sequence") {
    return subject.is<MarkedText>() || subject.is<List>() || subject.is<Dict>() ||
           subject.is<Undefined>();
  }
  throw unsupported("the test", name);
}

}  // namespace ferry::text::jinja
