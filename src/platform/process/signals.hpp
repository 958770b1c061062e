#pragma once

#include <string>

namespace ferry::core {

/// Between these two, SIGINT, SIGTERM and SIGHUP are noted instead of ending the process. Another
/// SIGINT, a second or more later, does end it. Pairs of calls may nest or overlap.
void start_noting_stop_signals();
void stop_noting_stop_signals();
/// The number of the first that was noted, or 0.
int first_stop_signal();
/// "SIGINT", "SIGHUP" or "SIGTERM".
const char* stop_signal_name(int number);

/// The system's words for any signal: "Segmentation fault".
std::string signal_description(int number);

/// From now on, writing to a pipe that has no reader fails instead of ending the process.
void survive_broken_pipes();

}  // namespace ferry::core
