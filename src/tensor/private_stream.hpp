#pragma once

#include <cstdint>

namespace ferry {

/// For as long as it lives, this thread's random numbers follow from the key alone, and the
/// devices' streams stay where they are.
class PrivateStream {
 public:
  explicit PrivateStream(uint64_t key);
  ~PrivateStream();
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;

  /// The position from which `count` numbers are the caller's.
  int64_t take(int64_t count);

 private:
  uint64_t position_;
  PrivateStream* outer_;
};

}  // namespace ferry
