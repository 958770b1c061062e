#include "tensor/diagnostics/nan_search.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "ferry/settings.hpp"
#include "ir/printing.hpp"
#include "platform/environment.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/layer_scope.hpp"

namespace ferry {
namespace {

enum class Setting { unread, off, on };
std::atomic<Setting> setting = Setting::unread;

/// Set while a result is looked at, which takes operations of its own.
thread_local bool is_examining = false;

/// Does any element pass the test?
bool holds(const Tensor& x, bool (*test)(double)) {
  if (!is_floating(x.dtype())) return false;
  struct Examining {
    Examining() { is_examining = true; }
    ~Examining() { is_examining = false; }
  } const examining;
  const Tape::Pause unrecorded;
  return std::ranges::any_of(x.to_vector<double>(), test);
}

bool is_nan(double x) { return std::isnan(x); }
bool is_infinite(double x) { return std::isinf(x); }

}  // namespace

void set_find_nan(bool find) { setting = find ? Setting::on : Setting::off; }

bool is_looking_for_nan() {
  if (setting == Setting::unread) {
    const std::string text = core::environment("FERRY_FIND_NAN");
    set_find_nan(!text.empty() && text != "0");
  }
  return setting == Setting::on;
}

void look_for_nan(const core::Primitive& primitive, std::span<const Tensor> inputs,
                  const Tensor& result) {
  if (is_examining || core::is_view(primitive) || !holds(result, is_nan)) return;
  std::vector<std::string> given;
  bool was_given_nan = false;
  for (const Tensor& input : inputs) {
    const bool has_nan = holds(input, is_nan);
    was_given_nan = was_given_nan || has_nan;
    given.push_back(core::describe(Internals::data(input).operand) + (has_nan ? " with NaN"
                                                                      : holds(input, is_infinite)
                                                                          ? " with infinity"
                                                                          : ""));
  }
  const std::string layer = LayerScope::label();
  throw Error(fmt::format("The first NaN is {} {} of ({}){}.{}",
                          was_given_nan ? "passed to" : "made by", core::describe(primitive),
                          fmt::join(given, ", "), layer.empty() ? "" : ", in " + layer,
                          was_given_nan ? " It was in the data or the weights already." : ""));
}

}  // namespace ferry
