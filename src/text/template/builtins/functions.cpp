// The global functions: Jinja's, and those that Transformers adds.

#include <ctime>

#include "text/template/builtins/builtins.hpp"
#include "text/template/builtins/operators.hpp"
#include "text/template/builtins/printing.hpp"

namespace ferry::text::jinja {
namespace {

Value range(const CallArguments& arguments, Budget& budget) {
  const auto [first, second, third] = arguments.take("start", "stop", "step");
  const int64_t stop = (second.is<Undefined>() ? first : second).integer();
  const int64_t step = third.is<Undefined>() ? 1 : third.integer();
  if (step == 0) throw Fault("a range has the step 0");
  // The limit of Jinja's sandbox, in which Transformers renders.
  constexpr size_t longest = 100'000;
  List numbers;
  for (int64_t i = second.is<Undefined>() ? 0 : first.integer(); step > 0 ? i < stop : i > stop;) {
    if (numbers.items.size() == longest)
      throw Fault(fmt::format("it loops over a range of more than {} numbers", longest));
    budget.spend(Budget::step);
    numbers.items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers;
}

Value dict(const CallArguments& arguments, Budget& budget) {
  const Value start = CallArguments{arguments.callee, arguments.positional}.take("mapping")[0];
  if (!start.is<Undefined>() && !start.is<Dict>()) throw expected("a dict", start);
  budget.spend(start.shallow_cost());
  Dict result = start.is<Dict>() ? *start.as<Dict>() : Dict();
  for (const auto& [name, value] : arguments.named)
    set_item(result, own_string(name), value, budget);
  return result;
}

Value strftime_now(const MarkedText& format, Budget& budget, const std::tm& now) {
  char bytes[1024];
  budget.spend(sizeof bytes + format.size());
  const size_t size = std::strftime(bytes, sizeof bytes, std::string(format.view()).c_str(), &now);
  if (size == 0 && !format.empty()) throw Fault("\"strftime_now\" gives no text, or too much");
  // The program may have chosen a locale whose months are not in UTF-8.
  Utf8Repair repair(Utf8Repair::Unit::subpart);
  std::string text = repair.push({bytes, size});
  return MarkedText(text += repair.flush(), format.has_marks(0, format.size()));
}

}  // namespace

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "strftime_now" ||
         name == "raise_exception";
}

Value call_function(const CallArguments& arguments, Budget& budget, const std::tm& now) {
  const std::string_view name = arguments.callee;
  if (name == "range") return range(arguments, budget);
  if (name == "dict" || name == "namespace") return dict(arguments, budget);
  if (name == "strftime_now") return strftime_now(arguments.take("format")[0].text(), budget, now);
  if (name == "raise_exception")
    throw Raised(std::string(as_string(arguments.take("message")[0], budget).text().view()));
  throw unsupported("the function", name);
}

}  // namespace ferry::text::jinja
