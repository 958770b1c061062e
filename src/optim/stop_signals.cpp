#include "ferry/checkpoint.hpp"
#include "platform/process/signals.hpp"

namespace ferry {

StopSignals::StopSignals() { core::start_noting_stop_signals(); }

StopSignals::~StopSignals() { core::stop_noting_stop_signals(); }

int StopSignals::received() const { return core::first_stop_signal(); }

}  // namespace ferry
