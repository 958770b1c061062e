#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "commands.hpp"

namespace ferry::core::vulkan {

/// A device's one queue, for any thread. Submitting is slow, so commands are gathered in batches
/// while the device has other work.
class Queue {
 public:
  /// `name` is the device's, for errors.
  Queue(Context& context, std::string name);

  /// What one submission may hold. A desktop resets a GPU whose submission takes two seconds, and
  /// this is a fifth of a second at a tenth of a slow multiprocessor's peak.
  double most_operations() const { return 2e9 * context_.hardware.target.multiprocessors; }

  /// Has `record` add to the open batch. That is submitted at once if it `is_urgent` and the device
  /// would otherwise run dry.
  void add(double operations, bool is_urgent, const std::function<void(Commands&)>& record);
  /// Submits finished command buffers one by one, after all that has been added.
  void replay(std::span<const std::unique_ptr<Commands>> parts);
  /// Has all that was added been done?
  bool is_idle();
  void finish();

 private:
  struct Batch {
    uint64_t number;
    std::unique_ptr<Commands> commands;
  };

  // The caller holds the mutex.
  Commands& open_batch();
  void submit(const Commands* replayed = nullptr);

  uint64_t finished();
  void wait_for(uint64_t submission);
  /// Work may be missing after any failure here, so every later call fails in the same way.
  void check(VkResult status);

  Context& context_;
  const Api& api_;
  const std::string name_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkSemaphore counter_ = VK_NULL_HANDLE;  ///< Of the submissions that have finished.
  std::atomic<VkResult> failure_ = VK_SUCCESS;

  std::mutex mutex_;
  uint64_t submitted_ = 0;
  std::unique_ptr<Commands> open_;
  std::deque<Batch> in_flight_;
};

}  // namespace ferry::core::vulkan
