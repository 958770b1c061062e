#pragma once

// Choosing the device that `gpu` uses, and moving batches from anywhere. Move to a given device
// with `to(x, device)`.

#include <string>
#include <utility>
#include <vector>

#include "ferry/dataset.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

inline Device cpu_device() { return {}; }
/// Where `gpu` moves things: the default device, with one warning if that is the CPU for want of a
/// GPU.
Device gpu_device();

/// The kinds of GPU that ferry can drive, the preferred one first: "cuda", "vulkan", "opencl".
std::vector<std::string> supported_gpu_backends();
/// Makes "cpu", "cuda", "opencl:1" or the like this process's default device, ahead of
/// FERRY_DEVICE. Throws DeviceError, with the reason, if it cannot be used.
void gpu_backend(const std::string& name);
/// Undoes that.
void reset_gpu_device();

[[nodiscard]] Tensor to(const Tensor& x, const Device& device);
[[nodiscard]] Batch to(const Batch& batch, const Device& device);

/// A range of batches or tensors, each moved to the device when a loop reaches it. It refers to a
/// range that has a name, and keeps a temporary one.
template <class Range>
class DeviceIterator {
 public:
  DeviceIterator(const Device& device, Range&& range)
      : device_(device), range_(std::forward<Range>(range)) {}

  template <class Position>
  struct Iterator {
    Position position;
    Device device;

    auto operator*() const { return to(*position, device); }
    Iterator& operator++() {
      ++position;
      return *this;
    }
    template <class End>
    bool operator!=(const End& end) const {
      return position != end;
    }
  };

  auto begin() const { return Iterator<decltype(range_.begin())>{range_.begin(), device_}; }
  auto end() const { return range_.end(); }

 private:
  Device device_;
  Range range_;
};

template <class Range>
DeviceIterator(const Device&, Range&&) -> DeviceIterator<Range>;

}  // namespace ferry
FERRY_EXPORT_END
