#include "text/template/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "io/bytes.hpp"

namespace ferry::text::jinja {
namespace {

using Kind = Expression::Kind;

/// Unlike a list in braces, this moves its arguments.
template <class... Parts>
std::vector<Expression> moved(Parts... parts) {
  std::vector<Expression> list;
  (list.push_back(std::move(parts)), ...);
  return list;
}

Expression node(Kind kind, std::string_view name, std::vector<Expression> operands) {
  Expression result = {kind, std::string(name), std::move(operands)};
  for (const Expression& operand : result.operands)
    result.height = std::max(result.height, operand.height + 1);
  // A chain such as a + b + c is parsed by a loop, but is evaluated and freed by recursion.
  if (result.height > 200) throw Fault("an expression is too long");
  return result;
}

Expression constant(Value value) { return {.value = std::move(value)}; }

}  // namespace

const Token& ExpressionParser::peek(size_t offset) const {
  return tokens_[std::min(position_ + offset, tokens_.size() - 1)];
}

bool ExpressionParser::sees(std::string_view word, size_t offset) const {
  const Token& token = peek(offset);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++position_;
  return true;
}

bool ExpressionParser::accept(Token::Kind kind) {
  if (peek().kind != kind) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) throw unexpected(excerpt(word));
}

std::string ExpressionParser::expect(Token::Kind kind, std::string_view what) {
  const Token& token = peek();
  if (!accept(kind)) throw unexpected(what);
  return token.text;
}

Fault ExpressionParser::unexpected(std::string_view wanted) const {
  const bool is_close = peek().kind == Token::Kind::close;
  return Fault(fmt::format("expected {}, found {}", wanted,
                           is_close ? "the end of the tag" : excerpt(peek().text)));
}

Expression ExpressionParser::tuple() {
  Expression first = expression();
  if (!sees(",")) return first;
  std::vector<Expression> items = moved(std::move(first));
  while (accept(",") && !sees(")") && peek().kind != Token::Kind::close)
    items.push_back(expression());
  return node(Kind::tuple, "", std::move(items));
}

Expression ExpressionParser::expression() {
  const Nesting::Level level(nesting_);
  Expression result = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise = accept("else") ? expression() : Expression();
    result = node(Kind::conditional, "",
                  moved(std::move(condition), std::move(result), std::move(otherwise)));
  }
  return result;
}

Expression ExpressionParser::left_to_right(std::initializer_list<std::string_view> operators,
                                           Rule operand) {
  Expression result = (this->*operand)();
  while (true) {
    const auto* found =
        std::ranges::find_if(operators, [&](std::string_view word) { return accept(word); });
    if (found == operators.end()) return result;
    result = node(Kind::binary, *found, moved(std::move(result), (this->*operand)()));
  }
}

Expression ExpressionParser::disjunction() {
  return left_to_right({"or"}, &ExpressionParser::conjunction);
}

Expression ExpressionParser::conjunction() {
  return left_to_right({"and"}, &ExpressionParser::negation);
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting::Level level(nesting_);
  return node(Kind::unary, "not", moved(negation()));
}

std::string ExpressionParser::accept_comparator() {
  for (const char* word : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
    if (accept(word)) return word;
  }
  if (!sees("not") || !sees("in", 1)) return "";
  position_ += 2;
  return "not in";
}

Expression ExpressionParser::comparison() {
  Expression left = sum();
  const std::string comparator = accept_comparator();
  if (comparator.empty()) return left;
  Expression result = node(Kind::binary, comparator, moved(std::move(left), sum()));
  if (const std::string next = accept_comparator(); !next.empty()) {
    throw unsupported("the chained comparison", fmt::format("a {} b {} c", comparator, next));
  }
  return result;
}

Expression ExpressionParser::sum() {
  return left_to_right({"+", "-"}, &ExpressionParser::concatenation);
}

Expression ExpressionParser::concatenation() {
  return left_to_right({"~"}, &ExpressionParser::product);
}

Expression ExpressionParser::product() {
  return left_to_right({"*", "/", "//", "%"}, &ExpressionParser::power);
}

Expression ExpressionParser::power() { return left_to_right({"**"}, &ExpressionParser::filtered); }

Expression ExpressionParser::filtered() {
  Expression result = signed_term();
  while (true) {
    if (accept("|")) {
      std::string name = expect(Token::Kind::name, "a filter's name");
      result = call(Kind::filter, std::move(name), moved(std::move(result)));
    } else if (accept("is")) {
      result = test(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = accept("not");
  std::string name = expect(Token::Kind::name, "a test's name");
  std::vector<Expression> operands = moved(std::move(subject));
  // One argument needs no brackets, as in "x is divisibleby 2".
  const Token::Kind next = peek().kind;
  const bool is_keyword = sees("else") || sees("or") || sees("and") || sees("if");
  if ((next == Token::Kind::name && !is_keyword) || next == Token::Kind::string ||
      next == Token::Kind::number || sees("[") || sees("{")) {
    operands.push_back(postfix(primary()));
  }
  Expression result = call(Kind::test, std::move(name), std::move(operands));
  if (!is_negated) return result;
  return node(Kind::unary, "not", moved(std::move(result)));
}

Expression ExpressionParser::signed_term() {
  for (const char* sign : {"-", "+"}) {
    if (!accept(sign)) continue;
    const Nesting::Level level(nesting_);
    return node(Kind::unary, sign, moved(signed_term()));
  }
  return postfix(primary());
}

Expression ExpressionParser::postfix(Expression subject) {
  while (sees("[") || sees(".")) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
      continue;
    }
    expect(".");
    if (peek().kind == Token::Kind::number) {
      subject = node(Kind::item, "", moved(std::move(subject), number()));
      continue;
    }
    std::string name = expect(Token::Kind::name, "an attribute's name");
    std::vector<Expression> operands = moved(std::move(subject));
    if (sees("(")) {
      subject = call(Kind::method, std::move(name), std::move(operands));
    } else {
      operands.push_back(constant(own_string(name)));
      subject = node(Kind::item, "", std::move(operands));
    }
  }
  return subject;
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant(None()) : expression(); };
  std::vector<Expression> operands =
      moved(std::move(subject), sees(":") ? constant(None()) : expression());
  const bool is_slice = accept(":");
  if (is_slice) {
    operands.push_back(bound());
    operands.push_back(accept(":") ? bound() : constant(None()));
  }
  expect("]");
  return node(is_slice ? Kind::slice : Kind::item, "", std::move(operands));
}

Expression ExpressionParser::call(Kind kind, std::string name, std::vector<Expression> operands) {
  std::vector<std::string> keywords;
  if (accept("(")) {
    while (!sees(")")) {
      if (sees("*") || sees("**")) throw unsupported("unpacking arguments with", peek().text);
      if (sees("=", 1) || !keywords.empty()) {
        keywords.push_back(expect(Token::Kind::name, "an argument's name"));
        expect("=");
      }
      operands.push_back(expression());
      if (!accept(",")) break;
    }
    expect(")");
  }
  Expression result = node(kind, "", std::move(operands));
  result.name = std::move(name);
  result.keywords = std::move(keywords);
  return result;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(None());
  if (accept("[")) return collection(Kind::list, "]");
  if (accept("{")) return collection(Kind::dict, "}");
  if (accept("(")) {
    Expression inside = sees(")") ? node(Kind::tuple, "", {}) : tuple();
    expect(")");
    return inside;
  }
  if (peek().kind == Token::Kind::number) return number();
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += tokens_[position_++].text;
    return constant(own_string(text));
  }
  std::string name = expect(Token::Kind::name, "an expression");
  return sees("(") ? call(Kind::function, std::move(name), {}) : node(Kind::variable, name, {});
}

Expression ExpressionParser::number() {
  const std::string text = expect(Token::Kind::number, "a number");
  const auto read = [&](auto value) {
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      throw Fault("the number " + excerpt(text) + " is out of range");
    }
    return constant(value);
  };
  return text.find_first_of(".eE") == std::string::npos ? read(int64_t{0}) : read(0.0);
}

Expression ExpressionParser::collection(Kind kind, std::string_view close) {
  std::vector<Expression> items;
  while (!sees(close)) {
    items.push_back(expression());
    if (kind == Kind::dict) {
      expect(":");
      items.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(close);
  return node(kind, "", std::move(items));
}

}  // namespace ferry::text::jinja
