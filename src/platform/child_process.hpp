#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace ferry::core {

/// The file descriptor on which a child answers, apart from whatever its libraries print.
constexpr int answer_descriptor = 3;

struct ChildResult {
  bool timed_out = false;
  int signal = 0;     ///< That ended it, if one did.
  int exit_code = 0;  ///< Also zero if the host program reaps children itself.
  std::string answer;
  std::string printed;  ///< The end of its stdout and stderr together.
};

/// Runs a program, named by its path, with no input. Kills it if it outlasts the limit, and returns
/// even if it cannot be killed. Throws Error if it cannot be started.
ChildResult run_child(const std::vector<std::string>& command, std::chrono::milliseconds limit);

/// For a child: adds both to its answer, each ended by a zero byte.
void answer_parent(const std::string& name, const std::string& value);

/// For a child that may crash or hang: it leaves no core file, and is killed if its parent ends.
void become_expendable();

}  // namespace ferry::core
