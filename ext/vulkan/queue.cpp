#include "queue.hpp"

#include <fmt/format.h>

#include <chrono>

#include "ferry/error.hpp"

namespace ferry::core::vulkan {
namespace {

constexpr int longest_batch = 64;
constexpr int64_t most_staged_bytes = 4 << 20;
constexpr size_t most_batches = 16;
/// To be woken by the driver takes as long as several small kernels.
constexpr std::chrono::milliseconds longest_spin{10};

}  // namespace

Queue::Queue(Context& context, std::string name)
    : context_(context), api_(context.api), name_(std::move(name)) {
  api_.GetDeviceQueue(context.device, context.hardware.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  api_.CreateSemaphore(context.device, &info, nullptr, &counter_);
}

void Queue::check(VkResult status) {
  VkResult none = VK_SUCCESS;
  if (status < 0) failure_.compare_exchange_strong(none, status);
  if (failure_ == VK_SUCCESS) return;
  throw DeviceError(fmt::format(
      "{} has stopped, and all that was on it is gone: {}. A driver resets a GPU that faults or is "
      "too long over one job, which dmesg then shows. Start the program again.",
      name_, explain(failure_)));
}

uint64_t Queue::finished() {
  uint64_t count = 0;
  check(api_.GetSemaphoreCounterValue.attempt(context_.device, counter_, &count));
  return count;
}

void Queue::wait_for(uint64_t submission) {
  const auto patience = std::chrono::steady_clock::now() + longest_spin;
  while (!context_.hardware.target.runs_on_host && finished() < submission &&
         std::chrono::steady_clock::now() < patience) {
  }
  // Unlike the counter, this is sure to tell of a lost device.
  const VkSemaphoreWaitInfo info{
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &counter_, &submission};
  check(api_.WaitSemaphores.attempt(context_.device, &info, UINT64_MAX));
}

Commands& Queue::open_batch() {
  if (open_) return *open_;
  std::unique_ptr<Commands> next;
  if (in_flight_.size() == most_batches ||
      (!in_flight_.empty() && in_flight_.front().number <= finished())) {
    wait_for(in_flight_.front().number);
    next = std::move(in_flight_.front().commands);
    in_flight_.pop_front();
  } else {
    next = std::make_unique<Commands>(context_);
  }
  next->begin(false);
  return *(open_ = std::move(next));
}

void Queue::submit(const Commands* replayed) {
  check(VK_SUCCESS);
  std::vector<VkCommandBuffer> buffers;
  const uint64_t number = submitted_ + 1;
  if (open_) {
    Commands& batch = *in_flight_.emplace_back(Batch{number, std::move(open_)}).commands;
    try {
      batch.end();
    } catch (const Error&) {
      check(VK_ERROR_OUT_OF_DEVICE_MEMORY);
    }
    buffers.push_back(batch.handle());
  }
  if (replayed != nullptr) buffers.push_back(replayed->handle());
  if (buffers.empty()) return;
  const VkTimelineSemaphoreSubmitInfo count{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &number};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &count,
                          .commandBufferCount = static_cast<uint32_t>(buffers.size()),
                          .pCommandBuffers = buffers.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &counter_};
  check(api_.QueueSubmit.attempt(queue_, 1, &info, VK_NULL_HANDLE));
  submitted_ = number;
}

void Queue::add(double operations, bool is_urgent, const std::function<void(Commands&)>& record) {
  const std::lock_guard lock(mutex_);
  check(VK_SUCCESS);
  if (open_ && open_->operations + operations > most_operations()) submit();
  Commands& batch = open_batch();
  record(batch);
  batch.operations += operations;
  if (batch.length() >= longest_batch || batch.staged_bytes() >= most_staged_bytes ||
      (is_urgent && submitted_ < finished() + 2)) {
    submit();
  }
}

void Queue::replay(std::span<const std::unique_ptr<Commands>> parts) {
  const std::lock_guard lock(mutex_);
  for (const std::unique_ptr<Commands>& part : parts) {
    if (open_ && open_->operations + part->operations > most_operations()) submit();
    submit(part.get());
  }
}

bool Queue::is_idle() {
  const std::lock_guard lock(mutex_);
  return !open_ && finished() >= submitted_;
}

void Queue::finish() {
  std::unique_lock lock(mutex_);
  submit();
  const uint64_t last = submitted_;
  lock.unlock();
  wait_for(last);
}

}  // namespace ferry::core::vulkan
