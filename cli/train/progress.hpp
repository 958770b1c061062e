#pragma once

#include <cstdint>
#include <string>

#include "platform/stopwatch.hpp"

namespace ferry::cli {

/// Progress through some samples, on stderr: a bar on a terminal, else a line now and then.
/// The bar is erased when this is destroyed.
class Progress {
 public:
  /// `done_before` were done before it was made, so they do not count towards the rate.
  Progress(std::string title, int64_t samples, int64_t done_before = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Is it time to `show` again?
  bool is_due() const;
  void show(int64_t samples_done, const std::string& remark);

 private:
  std::string title_;
  int64_t samples_, done_before_;
  bool on_terminal_;
  core::Stopwatch since_start_, since_shown_;
};

}  // namespace ferry::cli
