#pragma once

// Expressions, primitives and graphs as text for people.

#include <string>

#include "ir/graph.hpp"

namespace ferry::core {

/// "log(a + 1)". The inputs are a, b, c and so on.
const char* name_of(ScalarOp op);
std::string describe(const Expr& expr);
/// "matmul", "sum over [0, 2]"
std::string describe(const Primitive& primitive);
/// "f32 [8, 32]"
std::string describe(const Operand& operand);

/// A line for each node and each output. `layers` has a note for each node, or none.
std::string listing(const Graph& graph, std::span<const std::string> layers = {});

}  // namespace ferry::core
