#pragma once

// What a template can call. Each throws a Fault for a name that ferry does not implement.

#include <ctime>

#include "text/template/value.hpp"

namespace ferry::text::jinja {

/// A method of a string, a dict or `loop`.
Value call_method(const Value& subject, const CallArguments& arguments, Budget& budget);
Value apply_filter(const Value& subject, const CallArguments& arguments, Budget& budget);
bool passes_test(const Value& subject, const CallArguments& arguments, Budget& budget);

/// Whether there is a global function of this name, as `strftime_now is defined` asks.
bool is_function(std::string_view name);
/// `namespace` gives a dict, of which the renderer makes the namespace.
Value call_function(const CallArguments& arguments, Budget& budget, const std::tm& now);

}  // namespace ferry::text::jinja
