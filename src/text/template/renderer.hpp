#pragma once

#include <ctime>

#include "text/template/syntax.hpp"

namespace ferry::text::jinja {

/// Runs a template. Throws a Fault with its line, or a Raised.
MarkedText render(const Body& body, Variables globals, Budget budget, const std::tm& now);

}  // namespace ferry::text::jinja
