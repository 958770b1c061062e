// The methods of Python's strings and dicts. What they take from a marked text stays marked.

#include "text/template/builtins/builtins.hpp"
#include "text/template/builtins/operators.hpp"
#include "text/template/lexer.hpp"
#include "text/unicode.hpp"

namespace ferry::text::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

/// A negative count, as in Python, sets no limit.
uint64_t limit_of(const Value& count) { return count.is_absent() ? UINT64_MAX : count.integer(); }

Value strip(const MarkedText& text, const CallArguments& arguments, Budget& budget) {
  const Value characters = arguments.take("chars")[0];
  const auto is_cut = [&](char32_t code) {
    if (characters.is_absent()) return is_python_space(code);
    budget.spend(characters.shallow_cost());
    std::string character;
    append_character(character, code);
    return characters.text().view().find(character) != npos;
  };
  const auto [begin, end] = trimmed_range(text.view(), arguments.callee != "rstrip",
                                          arguments.callee != "lstrip", is_cut);
  return text.part(begin, end);
}

Value split(const MarkedText& text, const CallArguments& arguments, Budget& budget) {
  const auto [separator, most] = arguments.take("sep", "maxsplit");
  const std::string_view view = text.view();
  List parts;
  const auto add = [&](size_t begin, size_t end) {
    budget.spend(Budget::step);
    parts.items.emplace_back(text.part(begin, end));
  };
  const uint64_t limit = limit_of(most);
  if (separator.is_absent()) {
    const auto pass = [&](size_t offset, bool spaces) {
      const auto is_passed = [&](char32_t code) { return is_python_space(code) == spaces; };
      return offset + trimmed_range(view.substr(offset), true, false, is_passed).first;
    };
    for (size_t begin = pass(0, true); begin < view.size();) {
      const size_t end = parts.items.size() < limit ? pass(begin, false) : view.size();
      add(begin, end);
      begin = pass(end, true);
    }
    return parts;
  }
  const std::string_view delimiter = separator.text().view();
  if (delimiter.empty()) throw Fault("\"split\" is given an empty separator");
  size_t begin = 0;
  for (size_t end = find_text(view, delimiter); end != npos && parts.items.size() < limit;
       end = find_text(view, delimiter, begin)) {
    add(begin, end);
    begin = end + delimiter.size();
  }
  add(begin, view.size());
  return parts;
}

/// Calls `visit` with the start of each of the first `limit` occurrences, without overlaps.
template <class Visit>
void each_occurrence(std::string_view text, std::string_view part, uint64_t limit,
                     const Visit& visit) {
  for (size_t found = find_text(text, part); found != npos && limit > 0; --limit) {
    visit(found);
    if (found == text.size()) return;
    found = find_text(text, part,
                      found + (part.empty() ? character_at(text, found).size : part.size()));
  }
}

Value replace(const MarkedText& text, const CallArguments& arguments, Budget& budget) {
  const auto given = arguments.take("old", "new", "count");
  const MarkedText &from = given[0].text(), &to = given[1].text();
  MarkedText result;
  size_t done = 0;
  each_occurrence(text.view(), from.view(), limit_of(given[2]), [&](size_t begin) {
    budget.spend(to.size());
    result.append(text, done, begin);
    result.append(to);
    done = begin + from.size();
  });
  result.append(text, done, text.size());
  return result;
}

Value change_case(const MarkedText& text, std::string_view name) {
  MarkedText result;
  bool follows_letter = false;
  text.each_character([&](char32_t code, bool is_marked) {
    const bool is_upper = name == "upper" || (name == "capitalize" && result.empty()) ||
                          (name == "title" && !follows_letter);
    (is_upper ? append_upper : append_lower)(result, code, is_marked);
    const std::string_view category = category_of(code);
    follows_letter = category == "Lu" || category == "Ll" || category == "Lt";
  });
  return result;
}

bool has_affix(std::string_view text, const CallArguments& arguments, Budget& budget) {
  const Value affixes = arguments.take("affix")[0];
  return std::ranges::any_of(affixes.is<List>() ? affixes.as<List>()->items : std::vector{affixes},
                             [&](const Value& affix) {
                               budget.spend(Budget::step + affix.shallow_cost());
                               return arguments.callee == "startswith"
                                          ? text.starts_with(affix.text().view())
                                          : text.ends_with(affix.text().view());
                             });
}

Value string_method(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const std::string_view name = arguments.callee;
  const MarkedText& text = subject.text();
  if (name == "startswith" || name == "endswith") return has_affix(text.view(), arguments, budget);
  budget.spend(text.size());
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return strip(text, arguments, budget);
  if (name == "split") return split(text, arguments, budget);
  if (name == "replace") return replace(text, arguments, budget);
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "title") {
    arguments.take();
    budget.spend(text.size(), 4);
    return change_case(text, name);
  }
  if (name == "find") {
    const size_t found = find_text(text.view(), arguments.take("sub")[0].text().view());
    return found == npos ? int64_t{-1}
                         : static_cast<int64_t>(count_characters(text.view().substr(0, found)));
  }
  if (name == "count") {
    int64_t count = 0;
    each_occurrence(text.view(), arguments.take("sub")[0].text().view(), UINT64_MAX,
                    [&](size_t) { ++count; });
    return count;
  }
  if (name == "join")
    return apply_filter(arguments.take("iterable")[0], {"join", {subject}}, budget);
  throw unsupported("the string method", name);
}

Value dict_method(const Value& subject, const CallArguments& arguments, Budget& budget) {
  const std::string_view name = arguments.callee;
  if (name == "get") {
    const auto [key, otherwise] = arguments.take("key", "default");
    const Value found = item_of(subject, key, budget);
    return !found.is<Undefined>() ? found : arguments.positional.size() > 1 ? otherwise : None();
  }
  if (name != "items" && name != "keys" && name != "values")
    throw unsupported("the dict method", name);
  arguments.take();
  if (name == "items") return List{pairs_of(subject, budget)};
  budget.spend(subject.shallow_cost());
  return List{name == "keys" ? subject.as<Dict>()->keys : subject.as<Dict>()->values};
}

}  // namespace

Value call_method(const Value& subject, const CallArguments& arguments, Budget& budget) {
  if (subject.is<MarkedText>()) return string_method(subject, arguments, budget);
  if (subject.is<Dict>()) return dict_method(subject, arguments, budget);
  if (subject.is<Loop>() && arguments.callee == "cycle" && !arguments.positional.empty()) {
    return arguments.positional[subject.as<Loop>()->index % arguments.positional.size()];
  }
  if (subject.is_absent())
    throw expected(fmt::format("a value with the method \"{}\"", arguments.callee), subject);
  throw unsupported(fmt::format("for {} the method", subject.description()), arguments.callee);
}

}  // namespace ferry::text::jinja
