#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ferry::core {

using ProcessId = int;

ProcessId this_process();
ProcessId parent_process();
/// 0 if it is not known.
ProcessId parent_of(ProcessId process);

/// The program and its arguments. Empty if they cannot be read.
std::vector<std::string> command_of(ProcessId process);
/// The "NAME=value" entries that it was started with. Empty if they cannot be read.
std::vector<std::string> environment_of(ProcessId process);

/// This program's file, with symbolic links followed. Empty if it is not known.
std::filesystem::path program_file();
/// The path by which this program was started, which may be relative or a symbolic link.
std::filesystem::path program_as_started();

}  // namespace ferry::core
