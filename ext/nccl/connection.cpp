#include "connection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "device/cuda/side_stream.hpp"
#include "plugins/watchdog.hpp"

namespace ferry::core::nccl {
namespace {

int type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::f64 ? ncclFloat64 : ncclFloat32;
  return dtype == DType::i64 ? ncclInt64 : ncclInt32;
}

int operation_of(Exchange::Kind kind) {
  if (kind == Exchange::Kind::sum) return ncclSum;
  return kind == Exchange::Kind::max ? ncclMax : ncclMin;
}

/// An ncclComm_t, which only one thread may use at a time.
struct Comm {
  const Api& api;
  CudaBackend& device;
  Handle handle = nullptr;
  std::mutex mutex = {};
  std::atomic<int64_t> started_transfers = 0;

  void join(int size, const UniqueId& id, int rank) {
    const CudaBackend::Scope scope(device);
    const std::lock_guard lock(mutex);
    Handle joined = nullptr;
    api.join(&joined, size, id, rank);
    handle = joined;
  }

  void enqueue(const Exchange& exchange, const void* from, void* to, Handle stream) {
    ++started_transfers;
    const std::lock_guard lock(mutex);
    if (exchange.kind == Exchange::Kind::broadcast) {
      api.broadcast(from, to, exchange.bytes(), ncclUint8, exchange.root, handle, stream);
    } else {
      api.allreduce(from, to, exchange.count, type_of(exchange.dtype), operation_of(exchange.kind),
                    handle, stream);
    }
  }

  /// Sums a known vector. NCCL makes most connections at their first use, so this finds what
  /// keeps it from connecting.
  void try_sum(int size) {
    const Exchange sum = {Exchange::Kind::sum, DType::f32, 1024};
    const float addend = 3;
    std::vector<float> values(sum.count, addend);
    const Memory memory = device.pool().allocate(sum.bytes());
    device.upload({memory.get()}, values.data(), sum.bytes());
    const std::shared_ptr<Transfer> transfer = device.side_stream().transfer(
        sum.bytes(),
        [&](const void* from, void* to, Handle stream) { enqueue(sum, from, to, stream); });
    transfer->start({memory.get()});
    transfer->finish({memory.get()});
    device.download(values.data(), {memory.get()}, sum.bytes());
    if (std::count(values.begin(), values.end(), addend * size) != sum.count) {
      throw DeviceError("its first allreduce gave a wrong sum");
    }
  }

  /// A network's errors show only here. While another thread is in NCCL, none is reported.
  int async_error() {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock.owns_lock() || handle == nullptr) return ncclSuccess;
    int error = ncclSuccess;
    const int status = api.async_error.attempt(handle, &error);
    return status != ncclSuccess ? status : error == ncclInProgress ? ncclSuccess : error;
  }

  void abort() {
    const CudaBackend::Scope scope(device);
    const std::lock_guard lock(mutex);
    if (handle != nullptr) api.abort.attempt(std::exchange(handle, nullptr));
  }
};

/// A job's communicator, which ends the job when an exchange fails or stalls.
///
/// The processes end with NCCL's kernels still waiting. ncclCommAbort would release them, and the
/// updates queued behind them would use unfinished sums, on other ranks too, which might save them.
class Connection {
 public:
  Connection(const Api& api, Communicator& ranks, CudaBackend& device)
      : ranks_(ranks),
        comm_{api, device},
        side_(device.side_stream()),
        sees_one_gpu_(extension_devices("cuda").size() == 1) {
    try {
      UniqueId id = {};
      if (ranks.rank() == 0) {
        const CudaBackend::Scope scope(device);
        api.new_id(&id);
      }
      ranks.exchange({Exchange::Kind::broadcast, DType::u8, sizeof id, 0, "connects to NCCL"}, &id);
      counter_.emplace([this](double /*seconds*/) { count_finished_transfers(); });
      judge_.emplace([this](double seconds) { judge(seconds); });
      comm_.join(ranks.size(), id, ranks.rank());
      comm_.try_sum(ranks.size());
      is_connected_ = true;
    } catch (const DeviceError& error) {
      comm_.abort();
      throw DeviceError(complaint(error.what()) + ".");
    }
  }

  std::shared_ptr<Transfer> transfer(const Exchange& exchange) {
    return side_.transfer(exchange.bytes(),
                          [this, exchange](const void* from, void* to, Handle stream) {
                            try {
                              comm_.enqueue(exchange, from, to, stream);
                            } catch (const DeviceError& error) {
                              // The other ranks are already waiting in it.
                              ranks_.end_job(complaint(error.what()));
                            }
                          });
  }

 private:
  void count_finished_transfers() {
    try {
      finished_ = side_.finished_transfers();
    } catch (const DeviceError&) {
      // The process is ending, or the GPU has failed, which the program's next wait reports.
    }
  }

  void judge(double seconds) {
    const int64_t finished = finished_;
    const bool is_idle = is_connected_ && finished == comm_.started_transfers;
    if (std::exchange(finished_before_, finished) < finished || is_idle) last_progress_ = seconds;
    // An error that holds nothing up may only mean that other ranks have finished and gone.
    const double stalled_seconds = seconds - last_progress_;
    if (stalled_seconds < 1) return;
    if (const int error = comm_.async_error(); error != ncclSuccess) {
      ranks_.end_job(complaint(explain(error)));
    }
    if (stalled_seconds > limit_.seconds) {
      ranks_.end_job(complaint(limit_.complaint("it has stalled")));
    }
  }

  std::string complaint(const std::string& fault) const {
    constexpr const char* way_round = "or set FERRY_DISABLE=nccl to go through MPI instead";
    if (is_connected_) {
      return fmt::format("an exchange over NCCL failed: {}. Check the network and the GPUs, {}",
                         fault, way_round);
    }
    const char* hidden_gpus =
        "This rank sees only one GPU. If its machine's others are hidden from it, as by Slurm's "
        "--gpus-per-task, ask for --gpus-per-node or add --gpu-bind=none. ";
    return fmt::format("NCCL cannot connect the ranks: {}. {}Check NCCL_SOCKET_IFNAME, {}", fault,
                       sees_one_gpu_ ? hidden_gpus : "", way_round);
  }

  Communicator& ranks_;
  Comm comm_;
  SideStream& side_;
  bool sees_one_gpu_;
  std::atomic<bool> is_connected_ = false;

  StallLimit limit_;
  std::atomic<int64_t> finished_ = 0;
  int64_t finished_before_ = 0;
  double last_progress_ = 0;
  /// Two threads, since a call to CUDA can block behind the program's wait for the stalled
  /// exchange.
  std::optional<Watchdog> counter_, judge_;
};

}  // namespace

Channel connect(const Api& api, Communicator& ranks, CudaBackend& device) {
  // It is never destroyed: ncclCommDestroy waits for the other ranks, which may have failed.
  auto* connection = new Connection(api, ranks, device);
  return [connection](const Exchange& exchange) { return connection->transfer(exchange); };
}

void try_alone(const Api& api, CudaBackend& device) {
  const CudaBackend::Scope scope(device);
  UniqueId id = {};
  api.new_id(&id);
  Comm alone{api, device};
  alone.join(1, id, 0);
  alone.try_sum(1);
  api.leave(alone.handle);
}

}  // namespace ferry::core::nccl
