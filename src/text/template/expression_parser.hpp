#pragma once

#include <initializer_list>

#include "text/template/lexer.hpp"
#include "text/template/nesting.hpp"
#include "text/template/syntax.hpp"

namespace ferry::text::jinja {

/// A cursor over a template's tokens, which reads expressions with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t offset = 0) const;
  /// Whether that token is this name or symbol.
  bool sees(std::string_view word, size_t offset = 0) const;
  bool accept(std::string_view word);
  bool accept(Token::Kind kind);
  void expect(std::string_view word);
  /// Gives the token's text. `what` is for the message.
  std::string expect(Token::Kind kind, std::string_view what);

  /// One expression, or a tuple of several with commas between.
  Expression tuple();
  Expression expression();
  /// An expression that does not take a following "if" as its own.
  Expression disjunction();

 private:
  using Rule = Expression (ExpressionParser::*)();

  Fault unexpected(std::string_view wanted) const;
  Expression left_to_right(std::initializer_list<std::string_view> operators, Rule operand);
  Expression conjunction();
  Expression negation();
  Expression comparison();
  std::string accept_comparator();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression test(Expression subject);
  Expression signed_term();
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression call(Expression::Kind kind, std::string name, std::vector<Expression> operands);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view close);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  Nesting nesting_ = {64, "it nests expressions too deeply"};
};

}  // namespace ferry::text::jinja
