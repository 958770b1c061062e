#include "platform/process/processes.hpp"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <fstream>

namespace ferry::core {
namespace {

std::vector<std::string> words_of(ProcessId process, const char* file, char separator) {
  std::ifstream stream(fmt::format("/proc/{}/{}", process, file));
  std::vector<std::string> words;
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

}  // namespace

ProcessId this_process() { return getpid(); }

ProcessId parent_process() { return getppid(); }

ProcessId parent_of(ProcessId process) {
  for (const std::string& line : words_of(process, "status", '\n')) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

std::vector<std::string> command_of(ProcessId process) {
  return words_of(process, "cmdline", '\0');
}

std::vector<std::string> environment_of(ProcessId process) {
  return words_of(process, "environ", '\0');
}

std::filesystem::path program_file() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::filesystem::path program_as_started() {
  return reinterpret_cast<const char*>(getauxval(AT_EXECFN));
}

}  // namespace ferry::core
