// Jinja's filters, with Transformers' own `tojson`.

#include <charconv>
#include <cmath>
#include <utility>

#include "text/template/builtins/builtins.hpp"
#include "text/template/builtins/operators.hpp"
#include "text/template/builtins/printing.hpp"
#include "text/template/lexer.hpp"
#include "text/unicode.hpp"

namespace ferry::text::jinja {
namespace {

Value generator(std::vector<Value> items) { return List{std::move(items), List::Kind::generator}; }

/// Follows a path such as "function.name". Without one, it gives the item.
Value attribute_of(Value item, const Value& path, Budget& budget) {
  if (path.is_absent()) return item;
  if (!path.is<MarkedText>()) return item_of(item, path, budget);
  for (const Value& key :
       elements_of(call_method(path, {"split", {own_string(".")}}, budget), budget)) {
    item = item_of(item, key, budget);
  }
  return item;
}

/// The call that the arguments describe from `first` on: a name, and then its own arguments.
CallArguments inner_call(const CallArguments& arguments, size_t first) {
  const std::vector<Value>& given = arguments.positional;
  if (first >= given.size())
    throw Fault(fmt::format("\"{}\" is given too few arguments", arguments.callee));
  return {given[first].text().view(), {given.begin() + first + 1, given.end()}, arguments.named};
}

Value select(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const bool has_attribute = arguments.callee.ends_with("attr");
  const size_t test_at = has_attribute ? 1 : 0;
  if (arguments.positional.size() < test_at)
    throw Fault(fmt::format("\"{}\" is given no attribute", arguments.callee));
  const bool has_test = arguments.positional.size() > test_at;
  const CallArguments test = has_test ? inner_call(arguments, test_at) : CallArguments();
  std::vector<Value> kept;
  for (Value& item : subject.is_true() ? elements_of(subject, budget) : std::vector<Value>()) {
    const Value tested = has_attribute ? attribute_of(item, arguments.positional[0], budget) : item;
    const bool passes = has_test ? passes_test(tested, test, budget) : tested.is_true();
    if (passes == arguments.callee.starts_with("select")) kept.push_back(std::move(item));
  }
  return generator(std::move(kept));
}

Value map(const Value& subject, const CallArguments& arguments, Budget& budget) {
  std::vector<Value> items =
      subject.is_true() ? elements_of(subject, budget) : std::vector<Value>();
  if (arguments.positional.empty()) {
    const auto [path, otherwise] = arguments.take("attribute", "default");
    for (Value& item : items) {
      item = attribute_of(item, path, budget);
      if (item.is<Undefined>() && !otherwise.is_absent()) item = otherwise;
    }
  } else {
    const CallArguments filter = inner_call(arguments, 0);
    // A string's elements are strings, so that could recurse once for each argument.
    if (filter.callee == "map") throw unsupported("mapping the filter", "map");
    for (Value& item : items) item = apply_filter(item, filter, budget);
  }
  return generator(std::move(items));
}

Value join(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const auto [separator, path] = arguments.take("d", "attribute");
  MarkedText text;
  bool is_first = true;
  for (const Value& item : elements_of(subject, budget)) {
    if (!std::exchange(is_first, false)) print(separator, text, budget);
    print(attribute_of(item, path, budget), text, budget);
  }
  return text;
}

/// What an item is sorted or told apart by.
Value key_of(const Value& item, const Value& path, const Value& is_case_sensitive, Budget& budget) {
  const Value key = attribute_of(item, path, budget);
  return key.is<MarkedText>() && !is_case_sensitive.is_true() ? call_method(key, {"lower"}, budget)
                                                              : key;
}

Value sorted(std::vector<Value> items, const Value& path, const Value& is_case_sensitive,
             const Value& is_reversed, Budget& budget) {
  const auto comes_first = [&](const Value& a, const Value& b) {
    const Value x = key_of(a, path, is_case_sensitive, budget),
                y = key_of(b, path, is_case_sensitive, budget);
    if (x.is<double>() && std::isnan(x.number())) throw Fault("NaN cannot be put in order");
    return is_reversed.is_true() ? is_less(y, x, budget) : is_less(x, y, budget);
  };
  std::ranges::stable_sort(items, comes_first);
  return List{std::move(items)};
}

Value unique(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const auto [is_case_sensitive, path] = arguments.take("case_sensitive", "attribute");
  std::vector<Value> keys, kept;
  for (Value& item : elements_of(subject, budget)) {
    Value key = key_of(item, path, is_case_sensitive, budget);
    if (std::ranges::any_of(keys, [&](const Value& seen) { return equals(seen, key, budget); }))
      continue;
    keys.push_back(std::move(key));
    kept.push_back(std::move(item));
  }
  return generator(std::move(kept));
}

/// A string, or that many spaces.
MarkedText indentation(const Value& width, Budget& budget) {
  return (width.is<MarkedText>() ? width : apply_operator("*", own_string(" "), width, budget))
      .text();
}

Value tojson(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const auto [ascii, indent, separators, sorts] =
      arguments.take("ensure_ascii", "indent", "separators", "sort_keys");
  JsonOptions options = {.escapes_non_ascii = ascii.is_true(), .sorts_keys = sorts.is_true()};
  if (!indent.is_absent()) {
    options.indent = indentation(indent, budget);
    options.comma = {",", false};
  }
  if (!separators.is_absent()) {
    options.comma = item_of(separators, int64_t{0}, budget).text();
    options.colon = item_of(separators, int64_t{1}, budget).text();
  }
  budget.spend(indent.shallow_cost() + options.comma.size() + options.colon.size());
  return to_json(subject, options, budget);
}

Value indent(const MarkedText& text, const CallArguments& arguments, Budget& budget) {
  const auto [width, indents_first, indents_blank] = arguments.take("width", "first", "blank");
  const Value margin = indentation(width.is_absent() ? int64_t{4} : width, budget);
  budget.spend(text.size() + margin.shallow_cost());
  MarkedText result;
  if (indents_first.is_true()) print(margin, result, budget);
  for (size_t offset = 0; offset < text.size(); ++offset) {
    result.append(text, offset, offset + 1);
    if (text.view()[offset] != '\n') continue;
    const bool is_blank = offset + 1 == text.size() || text.view()[offset + 1] == '\n';
    if (!is_blank || indents_blank.is_true()) print(margin, result, budget);
  }
  return result;
}

/// Unlike the method, this starts a word only after a space, a hyphen or a bracket.
Value title(const MarkedText& text, Budget& budget) {
  budget.spend(text.size(), 4);
  MarkedText result;
  bool starts_word = true;
  text.each_character([&](char32_t code, bool is_marked) {
    (starts_word ? append_upper : append_lower)(result, code, is_marked);
    starts_word = is_python_space(code) ||
                  std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  });
  return result;
}

Value to_integer(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const Value otherwise = arguments.take("default")[0];
  if (subject.is_integer() || subject.is<Undefined>()) return subject.integer();
  double number = subject.is<double>() ? subject.number() : NAN;
  if (subject.is<MarkedText>()) {
    const Value trimmed = call_method(subject, {"strip"}, budget);
    std::string_view digits = trimmed.text().view();
    if (digits.starts_with('+')) digits.remove_prefix(1);
    if (std::from_chars(digits.begin(), digits.end(), number).ptr != digits.end()) number = NAN;
  }
  if (std::isnan(number)) return otherwise.is<Undefined>() ? int64_t{0} : otherwise;
  if (std::abs(number) > 0x1p53) throw Fault("\"int\" is given a number that is too large");
  return static_cast<int64_t>(number);
}

int64_t length_of(const Value& subject, Budget& budget) {
  if (const auto* list = subject.as<List>()) return std::ssize(list->items);
  if (!subject.is<MarkedText>()) return std::ssize(elements_of(subject, budget));
  budget.spend(subject.shallow_cost());
  return static_cast<int64_t>(count_characters(subject.text().view()));
}

/// The filters that take no argument.
std::optional<Value> apply_plain(std::string_view name, const Value& subject, Budget& budget) {
  if (name == "length" || name == "count") return length_of(subject, budget);
  if (name == "string" || name == "safe") return as_string(subject, budget);
  if (name == "title") return title(as_string(subject, budget).text(), budget);
  if (name == "list") return List{elements_of(subject, budget)};
  if (name == "items")
    return generator(subject.is<Undefined>() ? std::vector<Value>() : pairs_of(subject, budget));
  if (name == "abs")
    return subject.number() < 0 ? apply_operator("-", int64_t{0}, subject, budget) : subject;
  if (name == "first" || name == "last") {
    const Value sequence = subject.is<List>() || subject.is<MarkedText>()
                               ? subject
                               : List{elements_of(subject, budget)};
    return item_of(sequence, int64_t{name == "first" ? 0 : -1}, budget);
  }
  if (name == "reverse") {
    const Value sequence =
        subject.is<MarkedText>() ? subject : generator(elements_of(subject, budget));
    return slice_of(sequence, None(), None(), int64_t{-1}, budget);
  }
  return {};
}

}  // namespace

Value apply_filter(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const std::string_view name = arguments.callee;
  budget.spend(Budget::step);
  if (name == "trim" || name == "lower" || name == "upper" || name == "capitalize" ||
      name == "replace") {
    const CallArguments call = {name == "trim" ? "strip" : name, arguments.positional,
                                arguments.named};
    return call_method(as_string(subject, budget), call, budget);
  }
  if (name == "default" || name == "d") {
    const auto [otherwise, replaces_false] = arguments.take("default_value", "boolean");
    const bool is_missing = replaces_false.is_true() ? !subject.is_true() : subject.is<Undefined>();
    return !is_missing ? subject : otherwise.is<Undefined>() ? own_string("") : otherwise;
  }
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return select(subject, arguments, budget);
  if (name == "sort") {
    const auto [is_reversed, is_case_sensitive, path] =
        arguments.take("reverse", "case_sensitive", "attribute");
    return sorted(elements_of(subject, budget), path, is_case_sensitive, is_reversed, budget);
  }
  if (name == "dictsort")
    return sorted(pairs_of(subject, budget), int64_t{0}, arguments.take("case_sensitive")[0], false,
                  budget);
  if (name == "map") return map(subject, arguments, budget);
  if (name == "join") return join(subject, arguments, budget);
  if (name == "unique") return unique(subject, arguments, budget);
  if (name == "tojson") return tojson(subject, arguments, budget);
  if (name == "indent") return indent(subject.text(), arguments, budget);
  if (name == "int") return to_integer(subject, arguments, budget);
  std::optional<Value> result = apply_plain(name, subject, budget);
  if (!result) throw unsupported("the filter", name);
  arguments.take();
  return std::move(*result);
}

}  // namespace ferry::text::jinja
