#pragma once

// Tests that fork, or that change what holds for a whole process.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "support/scratch.hpp"

namespace ferry::testing {

/// Runs `program` in a forked child, where its expectations must hold.
inline void in_child(const std::function<void()>& program) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      program();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the child threw: " << error.what();
    }
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

/// Without those that only sleep while the machine is crowded.
inline int64_t threads_in_process() {
  int64_t count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(thread.path() / "comm") >> name && name != "ferry-sleeper") ++count;
  }
  return count;
}

}  // namespace ferry::testing
