#pragma once

// What the mpi and nccl extensions offer.

#include "device/collective.hpp"
#include "plugins/cuda_library.hpp"

namespace ferry::core {

/// The ranks of a job, and exchanges of host memory between them. Any thread may use it.
/// All ranks call `start`, `meet` and `leave` alike and in the same order. When they do not, or a
/// rank is lost, it ends the whole job with a message, so no call reports such a failure.
class Communicator {
 public:
  /// Whose values an exchange combines.
  enum class Among : uint8_t { all, machine };
  /// Waits until the result is there.
  using Wait = std::function<void()>;

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Among the ranks of this machine.
  virtual int local_rank() const = 0;

  /// The exchange goes on in the background. `from` may be `to`.
  virtual Wait start(const Exchange& exchange, const void* from, void* to, Among among) = 0;
  /// For an exchange that travels another way: waits until all the ranks are about to make it.
  virtual void meet(const Exchange& exchange) = 0;
  /// Waits until all the ranks have called it. Nothing may be started afterwards.
  virtual void leave() = 0;
  /// Leaves at once, as a failure, which will end the other ranks too.
  virtual void abandon() = 0;
  /// Ends every rank, this one too, and does not return. The reason completes "because".
  virtual void end_job(const std::string& reason) = 0;

  void exchange(const Exchange& exchange, void* values, Among among = Among::all) {
    start(exchange, values, values, among)();
  }
};

/// The extension named "mpi" is one.
class MpiLibrary : public Extension {
 public:
  /// Waits for the other ranks. The result is never destroyed.
  virtual Communicator& join() = 0;
};

/// The extension named "nccl" is one, if it is functional.
class NcclLibrary : public CudaLibrary {
 public:
  /// All the ranks call it together, each with a GPU of its own. They must meet before each of the
  /// channel's transfers starts. One that then fails or stalls ends the job.
  virtual Channel connect(Communicator& ranks, CudaBackend& device) = 0;

 protected:
  using CudaLibrary::CudaLibrary;
};

}  // namespace ferry::core
