#include "text/template/builtins/printing.hpp"

#include <cmath>
#include <numeric>

#include "text/unicode.hpp"

namespace ferry::text::jinja {
namespace {

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// The escape that Python's `repr` gives a character, or nothing if it stands for itself.
std::string python_escape(uint32_t code, char quote) {
  if (code == '\\' || code == quote) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  const char kind = category_of(code)[0];
  if (code == ' ' || (kind != 'C' && kind != 'Z')) return "";
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code, bool escapes_non_ascii) {
  constexpr std::u32string_view escaped = U"\"\\\b\f\n\r\t";
  if (const size_t index = escaped.find(code); index != std::u32string_view::npos)
    return {'\\', "\"\\bfnrt"[index]};
  if (code >= ' ' && (code < 0x7f || !escapes_non_ascii)) return "";
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
}

class Writer {
 public:
  Writer(MarkedText& out, Budget& budget) : out_(out), budget_(budget) {}

  /// As Python's `repr`.
  void python(const Value& value) {
    budget_.spend(Budget::step);
    if (const auto* string = value.as<MarkedText>()) {
      const auto has = [&](char c) { return string->view().find(c) != std::string_view::npos; };
      const char quote = has('\'') && !has('"') ? '"' : '\'';
      return quoted(*string, quote, [&](char32_t code) { return python_escape(code, quote); });
    }
    if (const auto* list = value.as<List>()) return python_list(*list);
    if (const auto* dict = value.as<Dict>()) return python_dict(*dict);
    if (value.is<bool>()) return write(value.is_true() ? "True" : "False");
    if (value.is<int64_t>()) return write(std::to_string(value.integer()));
    if (value.is<double>()) return write(float_text(value.number()));
    if (value.is_absent()) return write(value.is<None>() ? "None" : "Undefined");
    throw expected("a value that can be printed", value);
  }

  void json(const Value& value, const JsonOptions& options, int depth) {
    budget_.spend(Budget::step);
    if (const auto* string = value.as<MarkedText>()) {
      return quoted(*string, '"',
                    [&](char32_t code) { return json_escape(code, options.escapes_non_ascii); });
    }
    if (const auto* list = value.as<List>()) {
      return json_items("[]", list->items.size(), options, depth,
                        [&](size_t i) { json(list->items[i], options, depth + 1); });
    }
    if (const auto* dict = value.as<Dict>()) return json_dict(*dict, options, depth);
    if (value.is<bool>()) return write(value.is_true() ? "true" : "false");
    if (value.is<None>()) return write("null");
    if (!value.is_number() || !std::isfinite(value.number()))
      throw expected("a value that JSON has", value);
    python(value);
  }

 private:
  void write(std::string_view text) { out_.append(text, false); }
  void write(const MarkedText& text) {
    budget_.spend(text.size());
    out_.append(text);
  }

  template <class Escape>
  void quoted(const MarkedText& text, char quote, const Escape& escape_of) {
    budget_.spend(text.size());
    out_.append(quote, false);
    text.each_character([&](char32_t code, bool is_marked) {
      const std::string escape = escape_of(code);
      if (escape.empty()) return out_.append(code, is_marked);
      budget_.spend(escape.size());
      out_.append(escape, is_marked);
    });
    out_.append(quote, false);
  }

  void python_list(const List& list) {
    const bool is_tuple = list.kind == List::Kind::tuple;
    write(is_tuple ? "(" : "[");
    for (size_t i = 0; i < list.items.size(); ++i) {
      if (i > 0) write(", ");
      python(list.items[i]);
    }
    write(!is_tuple ? "]" : list.items.size() == 1 ? ",)" : ")");
  }

  void python_dict(const Dict& dict) {
    write("{");
    for (size_t i = 0; i < dict.keys.size(); ++i) {
      if (i > 0) write(", ");
      python(dict.keys[i]);
      write(": ");
      python(dict.values[i]);
    }
    write("}");
  }

  template <class WriteItem>
  void json_items(std::string_view brackets, size_t count, const JsonOptions& options, int depth,
                  const WriteItem& write_item) {
    const auto new_line = [&](int level) {
      if (!options.indent) return;
      write("\n");
      for (int i = 0; i < level; ++i) write(*options.indent);
    };
    write(brackets.substr(0, 1));
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) write(options.comma);
      new_line(depth + 1);
      write_item(i);
    }
    if (count > 0) new_line(depth);
    write(brackets.substr(1));
  }

  void json_dict(const Dict& dict, const JsonOptions& options, int depth) {
    std::vector<size_t> order(dict.keys.size());
    std::iota(order.begin(), order.end(), 0);
    if (options.sorts_keys)
      std::ranges::sort(order, {}, [&](size_t i) { return dict.keys[i].text().view(); });
    json_items("{}", order.size(), options, depth, [&](size_t i) {
      const Value& key = dict.keys[order[i]];
      const bool needs_quotes = key.is_number() || key.is<None>();
      if (!needs_quotes && !key.is<MarkedText>()) throw expected("a key that JSON has", key);
      if (needs_quotes) write("\"");
      json(key, options, depth);
      if (needs_quotes) write("\"");
      write(options.colon);
      json(dict.values[order[i]], options, depth + 1);
    });
  }

  MarkedText& out_;
  Budget& budget_;
};

}  // namespace

void print(const Value& value, MarkedText& out, Budget& budget) {
  if (const auto* string = value.as<MarkedText>()) {
    budget.spend(string->size());
    out.append(*string);
  } else if (!value.is<Undefined>()) {
    Writer(out, budget).python(value);
  }
}

Value as_string(const Value& value, Budget& budget) {
  if (value.is<MarkedText>()) return value;
  MarkedText text;
  print(value, text, budget);
  return text;
}

MarkedText to_json(const Value& value, const JsonOptions& options, Budget& budget) {
  MarkedText text;
  Writer(text, budget).json(value, options, 0);
  return text;
}

}  // namespace ferry::text::jinja
