#include <algorithm>
#include <utility>

#include "text/template/expression_parser.hpp"

namespace ferry::text::jinja {
namespace {

using Kind = Statement::Kind;

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(lex(source)) {}

  Body run() {
    try {
      return body({});
    } catch (const Fault& fault) {
      throw Fault(fault.what(), in_.peek().line);
    }
  }

 private:
  /// Where the statements that are being read lie.
  struct Place {
    bool is_in_loop = false;
    bool is_in_scope = false;
  };

  void close() { in_.expect(Token::Kind::close, "the end of the tag"); }
  std::string name() { return in_.expect(Token::Kind::name, "a name"); }

  /// Reads up to one of these tags, and stops at its name. The last of them ends the block.
  Body body(std::initializer_list<std::string_view> ends) {
    const Nesting::Level level(nesting_);
    Body statements;
    while (in_.peek().kind != Token::Kind::end) {
      const Token& token = in_.peek();
      Statement statement = {Kind::output, token.line};
      if (in_.accept(Token::Kind::data)) {
        statement.expressions.push_back({.value = own_string(token.text)});
      } else if (in_.accept(Token::Kind::output)) {
        statement.expressions.push_back(in_.tuple());
        close();
      } else {
        in_.expect(Token::Kind::block, "a tag");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); }))
          return statements;
        read_block(statement);
        close();
      }
      statements.push_back(std::move(statement));
    }
    if (ends.size() > 0)
      throw Fault(fmt::format("the template ends before \"{}\"", *std::rbegin(ends)));
    return statements;
  }

  /// Reads from the end of the opening tag.
  Body inner_body(Place place, std::initializer_list<std::string_view> ends) {
    close();
    const Place outer = std::exchange(place_, place);
    Body statements = body(ends);
    place_ = outer;
    return statements;
  }

  /// The body of a block whose output is a value, out of which no "break" leads.
  void read_enclosed(Statement& statement, std::string_view end) {
    statement.bodies.push_back(inner_body({.is_in_scope = true}, {end}));
    in_.expect(end);
  }

  /// Reads up to the end of the block's last tag.
  void read_block(Statement& statement) {
    const std::string tag = in_.expect(Token::Kind::name, "a tag's name");
    if (tag == "if") return read_branch(statement);
    if (tag == "for") return read_loop(statement);
    if (tag == "set") return read_assignment(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "generation") {
      // Transformers' mark around the assistant's words, which changes no text.
      statement.kind = Kind::scope;
      return read_enclosed(statement, "endgeneration");
    }
    if ((tag == "break" || tag == "continue") && place_.is_in_loop) {
      statement.kind = tag == "break" ? Kind::leave : Kind::next_turn;
      return;
    }
    if (tag == "break" || tag == "continue" || tag == "else" || tag == "elif" ||
        tag.starts_with("end")) {
      throw Fault(fmt::format("the tag \"{}\" does not belong here", tag));
    }
    throw unsupported("the tag", tag);
  }

  void read_branch(Statement& statement) {
    statement.kind = Kind::branch;
    do {
      statement.expressions.push_back(in_.tuple());
      statement.bodies.push_back(inner_body(place_, {"elif", "else", "endif"}));
    } while (in_.accept("elif"));
    if (in_.accept("else")) statement.bodies.push_back(inner_body(place_, {"endif"}));
    in_.expect("endif");
  }

  void read_targets(Statement& statement) {
    const bool has_brackets = in_.accept("(");
    do {
      statement.names.push_back(name());
    } while (in_.accept(","));
    if (has_brackets) in_.expect(")");
  }

  void read_loop(Statement& statement) {
    statement.kind = Kind::loop;
    read_targets(statement);
    in_.expect("in");
    statement.expressions.push_back(in_.disjunction());
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.sees("recursive")) throw unsupported("loops that are", "recursive");
    statement.bodies.push_back(
        inner_body({.is_in_loop = true, .is_in_scope = true}, {"else", "endfor"}));
    if (in_.accept("else")) {
      statement.bodies.push_back(
          inner_body({.is_in_loop = place_.is_in_loop, .is_in_scope = true}, {"endfor"}));
    }
    in_.expect("endfor");
  }

  void read_assignment(Statement& statement) {
    statement.kind = Kind::assign;
    read_targets(statement);
    if (statement.names.size() == 1 && in_.accept(".")) {
      statement.kind = Kind::update;
      statement.names.push_back(name());
    }
    if (in_.accept("=")) return statement.expressions.push_back(in_.tuple());
    if (in_.sees("|")) throw unsupported("a filter on the block", "set");
    read_enclosed(statement, "endset");
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.names.push_back(name());
    // It would have to keep the variables around it alive.
    if (place_.is_in_scope) throw unsupported("the nested macro", statement.names[0]);
    in_.expect("(");
    while (!in_.sees(")")) {
      statement.names.push_back(name());
      statement.expressions.push_back(in_.accept("=")
                                          ? in_.expression()
                                          : Expression{.value = Undefined{statement.names.back()}});
      if (!in_.accept(",")) break;
    }
    in_.expect(")");
    read_enclosed(statement, "endmacro");
  }

  ExpressionParser in_;
  Place place_;
  Nesting nesting_ = {64, "it nests blocks too deeply"};
};

}  // namespace

Body parse_template(std::string_view source) { return StatementParser(source).run(); }

}  // namespace ferry::text::jinja
