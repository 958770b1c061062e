#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "device/backend.hpp"

namespace ferry::core {

/// What follows from weights alone, such as their packed form. All plans that make it in one way
/// from the same cells share it, whatever their sizes. A version says which values it was made
/// from.
class Invariant {
 public:
  struct Request {
    uint64_t identity;
    std::weak_ptr<const void> owner;  ///< Its memory goes when this does.
    bool has_owner;
  };
  /// The one for each request. Equal identities get the same.
  static std::vector<std::shared_ptr<Invariant>> shared(std::span<const Request> requests);

  /// Its memory, if it holds that version. Otherwise `is_stale` is set, and the caller is to fill
  /// the memory and `publish` it. That is the old memory again, unless a running call still reads
  /// it.
  Memory borrow(Backend& device, int64_t bytes, uint64_t version, bool& is_stale);
  void publish(const Memory& memory, uint64_t version);

 private:
  std::mutex mutex_;
  Memory memory_;
  uint64_t version_ = 0;
  std::weak_ptr<const void> owner_;
  bool has_owner_ = false;
};

}  // namespace ferry::core
