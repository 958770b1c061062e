#pragma once

#include <functional>
#include <string>

#include "ferry/hub.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::cli {

/// Progress through some samples, on stderr: a bar on a terminal, else a line now and then.
/// The bar is erased when this is destroyed.
class Progress {
 public:
  /// `done_before` were done before it was made, so they do not count towards the rate.
  Progress(std::string title, double samples, double done_before = 0, const char* unit = "samples");
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Is it time to `show` again?
  bool is_due() const;
  void show(double samples_done, const std::string& remark);

 private:
  std::string title_;
  double samples_, done_before_;
  const char* unit_;
  bool on_terminal_;
  core::Stopwatch since_start_, since_shown_;
};

/// Shows each file's progress. The bar of the last is erased once it is whole.
std::function<void(const FetchProgress&)> fetch_bars();

}  // namespace ferry::cli
