#pragma once

// Exchanges between the ranks of a job, as devices and plans see them.

#include "device/candidate.hpp"

namespace ferry::core {

/// What all ranks do together with a vector that each has.
struct Exchange {
  enum class Kind : uint8_t { sum, max, min, broadcast };

  Kind kind = Kind::sum;
  DType dtype = DType::i64;  ///< Any for a broadcast; else f64, f32, i64 or i32.
  int64_t count = 0;
  int root = 0;  ///< The rank that broadcasts.
  /// What it is for, on which the ranks must agree too. It completes "rank 1 ...".
  std::string intent = {};

  int64_t bytes() const { return count * size_of(dtype); }
};

/// An exchange made ready on one device, which may be done many times. Neither half may be
/// captured: they wait on the host, and NCCL has all ranks capture together, while a plan does when
/// it likes.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Takes all that it needs. It is called before the first start, perhaps more than once.
  virtual void prepare() {}
  /// Queues the exchange beside the device's other work. Every rank starts the same exchanges in
  /// the same order. `from` must stay as it is until the finish.
  virtual void start(Buffer from) = 0;
  /// Makes the device's queue wait for the result, and puts it in `to`.
  virtual void finish(Buffer to) = 0;
};

/// One device's way to the other ranks.
using Channel = std::function<std::shared_ptr<Transfer>(const Exchange&)>;

/// Runs the half of a transfer that is the problem's fusion root.
Candidate collective_candidate(const Problem& problem);

}  // namespace ferry::core
