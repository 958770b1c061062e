#include "tensor/modes.hpp"

#include <utility>

#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

thread_local bool is_forced = false;

}  // namespace

ForcedTestMode::ForcedTestMode() : outer_(std::exchange(is_forced, true)) {}

ForcedTestMode::~ForcedTestMode() { is_forced = outer_; }

bool ForcedTestMode::is_in_force() { return is_forced; }

ModeSwitch::ModeSwitch(Mode mode) : data_(std::make_shared<detail::ModeData>()) { set(mode); }

Mode ModeSwitch::mode() const {
  const Mode mode = data_->mode;
  if (Trace* trace = Trace::current()) trace->depend_on({data_, mode});
  return mode;
}

void ModeSwitch::set(Mode mode) const { data_->mode = mode; }

bool ModeSwitch::is_training() const {
  const Mode now = mode();
  return !is_forced && (now == Mode::automatic ? Tape::any_is_active() : now == Mode::train);
}

bool ModeSwitch::updates_statistics() const {
  return is_training() && (mode() == Mode::train || Tape::any_has_layer(*this));
}

}  // namespace ferry
