#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

namespace ferry::testing {

/// What FERRY_LOG=compile says during `work`.
inline std::string compile_log(const std::function<void()>& work) {
  struct Logging {
    explicit Logging(std::string& into) : text(into) {
      setenv("FERRY_LOG", "compile", 1);
      ::testing::internal::CaptureStderr();
    }
    ~Logging() {
      text = ::testing::internal::GetCapturedStderr();
      unsetenv("FERRY_LOG");
    }
    std::string& text;
  };
  std::string log;
  {
    const Logging logging(log);
    work();
  }
  return log;
}

/// Its line for each plan that `work` makes.
inline std::vector<std::string> plans_made(const std::function<void()>& work) {
  std::vector<std::string> lines;
  std::istringstream stream(compile_log(work));
  for (std::string line; std::getline(stream, line);) {
    if (line.find("a plan for") != std::string::npos) lines.push_back(line);
  }
  return lines;
}

}  // namespace ferry::testing
