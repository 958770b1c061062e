#pragma once

// A parsed template.

#include <string>
#include <vector>

#include "text/template/value.hpp"

namespace ferry::text::jinja {

struct Expression {
  enum class Kind {
    constant,
    variable,
    list,
    tuple,
    dict,         ///< Keys and values, in turn.
    item,         ///< The subject and the key, for both a[b] and a.b.
    slice,        ///< The subject, the start, the stop and the step.
    unary,        ///< `name` is the operator.
    binary,       ///< `name` is the operator.
    conditional,  ///< The condition, the value if it holds, and the value if not.
    function,     ///< The arguments.
    method,       ///< This and the next two have the subject, and then the arguments.
    filter,
    test,
  };

  Kind kind = Kind::constant;
  std::string name = {};
  std::vector<Expression> operands = {};
  std::vector<std::string> keywords = {};  ///< The names of the last operands, in a call.
  Value value = {};
  int height = 0;
};

using Body = std::vector<Statement>;

struct Statement {
  enum class Kind {
    output,     ///< An expression.
    branch,     ///< A condition for each body. One more body is the "else".
    loop,       ///< The targets; the sequence and a condition; the body and the "else".
    assign,     ///< The targets, and an expression or else a body.
    update,     ///< The same, where the names are a namespace and its attribute.
    macro,      ///< Its name and parameters; a default for each parameter; the body.
    scope,      ///< A body.
    leave,      ///< "break".
    next_turn,  ///< "continue".
  };

  Kind kind;
  int line;
  std::vector<std::string> names = {};
  std::vector<Expression> expressions = {};
  std::vector<Body> bodies = {};
};

/// Throws a Fault.
Body parse_template(std::string_view source);

}  // namespace ferry::text::jinja
