#pragma once

#include <string>
#include <vector>

#include "compile/schedule.hpp"

namespace ferry::core {

/// While it lives, the plans that this thread runs time their steps one by one. Their results
/// are what they would have been.
class Profile {
 public:
  struct Step {
    std::string problem, kernel;
    double seconds;
    int64_t bytes;      ///< Those that it has to read and write.
    double operations;  ///< A GEMM's multiplications and additions.
    std::string layer;
    Backend* device;
    DType dtype;  ///< Of a GEMM's factors.
  };

  Profile();
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// Null if there is none.
  static Profile* current();

  /// Runs the steps that every call runs. `layers` names each traced node, or is empty.
  void run(Backend& device, const Schedule& schedule, std::span<const Buffer> bases,
           std::span<const std::string> layers);
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Profile* outer_;
  std::vector<Step> steps_;
};

}  // namespace ferry::core
