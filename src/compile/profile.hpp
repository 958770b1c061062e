#pragma once

#include <string>
#include <vector>

#include "device/candidate.hpp"

namespace ferry::core {

/// While it lives, the plans that this thread runs time their steps one by one. Each step runs many
/// times over, so afterwards the cells that they set hold nothing of use.
class Profile {
 public:
  struct Step {
    std::string problem, kernel;
    double seconds;
    int64_t bytes;      ///< Those that it has to read and write.
    double operations;  ///< A GEMM's multiplications and additions.
  };

  Profile();
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// Null if there is none.
  static Profile* current();

  /// `problems` is a group's own and its fused groups'.
  void measure(Backend& device, const std::vector<Problem>& problems, const Runnable& runnable,
               const std::vector<Buffer>& buffers, Buffer workspace);
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Profile* outer_;
  std::vector<Step> steps_;
};

}  // namespace ferry::core
