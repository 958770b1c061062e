#pragma once

// What the mpi and nccl extensions offer.

#include "runtime/collective.hpp"
#include "runtime/cuda_library.hpp"

namespace ferry::core {

/// The ranks of a job, and exchanges of host memory between them. Any thread may use it.
/// When a rank is lost, it ends the whole job with a message, so no call reports a failure.
class Communicator {
 public:
  /// Within each, all ranks start the same exchanges in the same order.
  enum class Queue : uint8_t {
    program,  ///< What the program starts itself.
    device,   ///< What a GPU's stream starts when it gets there.
    machine,  ///< Among the ranks of one machine only.
  };
  /// Waits until the result is there.
  using Wait = std::function<void()>;

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Among the ranks of this machine.
  virtual int local_rank() const = 0;

  /// The exchange goes on in the background. `from` may be `to`.
  virtual Wait start(const Exchange& exchange, const void* from, void* to, Queue queue) = 0;
  /// Waits until all the ranks have called it. Nothing may be started afterwards.
  virtual void leave() = 0;
  /// Leaves at once, as a failure, which will end the other ranks too.
  virtual void abandon() = 0;

  void exchange(const Exchange& exchange, void* values, Queue queue = Queue::program) {
    start(exchange, values, values, queue)();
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
  /// All the ranks call it together, each with a GPU of its own.
  virtual Channel connect(Communicator& ranks, CudaBackend& device) = 0;

 protected:
  using CudaLibrary::CudaLibrary;
};

}  // namespace ferry::core
