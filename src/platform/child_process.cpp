#include "platform/child_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "ferry/error.hpp"

namespace ferry::core {
namespace {

using Clock = std::chrono::steady_clock;

/// Collects the last bytes that a child writes.
class Pipe {
 public:
  explicit Pipe(size_t prepacked_bytes) : prepacked_bytes_(prepacked_bytes) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
      throw Error(fmt::format("cannot make a pipe: {}", std::strerror(errno)));
    }
    read_end = ends[0];
    fcntl(read_end, F_SETFL, O_NONBLOCK);
    // Out of the way of the numbers that the child's descriptors are given.
    write_end = fcntl(ends[1], F_DUPFD_CLOEXEC, answer_descriptor + 1);
    close(ends[1]);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close(read_end);
    close(write_end);
  }

  /// Takes what has arrived, up to what a pipe holds.
  void drain() {
    std::string arrived(std::max(fcntl(read_end, F_GETPIPE_SZ), 65536), '\0');
    text.append(arrived, 0, std::max<ssize_t>(read(read_end, arrived.data(), arrived.size()), 0));
    if (text.size() > prepacked_bytes_) text.erase(0, text.size() - prepacked_bytes_);
  }

  int read_end, write_end;
  std::string text;

 private:
  size_t prepacked_bytes_;
};

/// Never a plain fork: the child of a process that has started CUDA or threads cannot use them.
pid_t spawn(const std::vector<std::string>& command, const Pipe& answer, const Pipe& printed) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, printed.write_end, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, printed.write_end, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, answer.write_end, answer_descriptor);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error(fmt::format("cannot start {}: {}", command[0], std::strerror(error)));
  return child;
}

}  // namespace

ChildResult run_child(const std::vector<std::string>& command, std::chrono::milliseconds limit) {
  Pipe answer(16 << 20);
  Pipe printed(64 << 10);
  const pid_t child = spawn(command, answer, printed);

  int status = 0;
  const auto ends_within = [&](Clock::duration wait) {
    // The end of a pipe would not do as the sign: the child may have children of its own.
    for (const auto deadline = Clock::now() + wait; Clock::now() < deadline;) {
      pollfd pipes[] = {{answer.read_end, POLLIN}, {printed.read_end, POLLIN}};
      poll(pipes, std::size(pipes), 2);
      const bool ended = waitpid(child, &status, WNOHANG) != 0;
      answer.drain();
      printed.drain();
      if (ended) return true;
    }
    return false;
  };
  const bool timed_out = !ends_within(limit);
  if (timed_out) {
    kill(child, SIGKILL);
    // One that is stuck inside a kernel driver never ends.
    ends_within(std::chrono::seconds(1));
  }
  return {timed_out, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          WIFEXITED(status) ? WEXITSTATUS(status) : 0, std::move(answer.text),
          std::move(printed.text)};
}

void answer_parent(const std::string& name, const std::string& value) {
  dprintf(answer_descriptor, "%s%c%s%c", name.c_str(), 0, value.c_str(), 0);
}

void become_expendable() {
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

}  // namespace ferry::core
