// The names of types and functions, for printing models.

#include <cxxabi.h>

#include <cstdlib>

#include "base/format.hpp"
#include "ferry/model.hpp"
#include "platform/shared_library.hpp"

namespace ferry::detail {
namespace {

std::string readable(const char* symbol) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : symbol;
  for (const std::string_view scope : {"(anonymous namespace)::", "ferry::models::", "ferry::"}) {
    for (size_t at = name.find(scope); at != std::string::npos; at = name.find(scope, at)) {
      name.erase(at, scope.size());
    }
  }
  return name;
}

}  // namespace

std::string type_name(const std::type_info& type) {
  std::string name = readable(type.name());
  // GCC calls a lambda "{lambda(...)#1}", and Clang "$_1".
  const bool is_lambda = name.ends_with('}') || name.find("$_") != std::string::npos;
  return is_lambda ? "lambda" : name;
}

std::string function_name(const void* function) {
  const std::optional<std::string> symbol = core::symbol_at(function);
  if (!symbol) return "function";
  const std::string name = readable(symbol->c_str());
  return name.substr(0, name.find('('));
}

void require_type(const std::type_info& found, const std::type_info& wanted) {
  if (found == wanted) return;
  throw Error(fmt::format("as<{}>() was called on a {}. Ask is<>() first.", type_name(wanted),
                          type_name(found)));
}

}  // namespace ferry::detail
