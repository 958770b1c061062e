#pragma once

namespace ferry {

/// For as long as one lives, every layer that this thread calls acts as in testing.
class ForcedTestMode {
 public:
  ForcedTestMode();
  ~ForcedTestMode();
  ForcedTestMode(const ForcedTestMode&) = delete;
  ForcedTestMode& operator=(const ForcedTestMode&) = delete;

  static bool is_in_force();

 private:
  bool outer_;
};

}  // namespace ferry
