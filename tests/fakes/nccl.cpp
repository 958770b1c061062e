// An NCCL on the fake driver, whose ranks meet in a file that they all map. It keeps the real one's
// rules: collectives match on all ranks, and so do their captures, which need CUDA 11.3; one thread
// uses a communicator at a time; and a network's errors only show when they are asked for.
//
// Settings: version, cuda (what it was built for), fault (abort, hang, exit, wrong).
// Faults of several ranks: no_network and firewall, in connecting; refuse, stall and lost_peer,
// once `after` collectives have worked.

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>

#include "fake.hpp"

namespace {

constexpr int cuda_error = 1, system_error = 2, invalid_argument = 4, invalid_usage = 5;
constexpr int remote_error = 6;
constexpr size_t most_ranks = 4, most_bytes = 40 << 20;

struct UniqueId {
  char path[128];
};

struct Shared {
  std::atomic<int> arrivals, captures;
  size_t signatures[most_ranks];
  alignas(8) char sent[most_ranks][most_bytes];
};

bool can_capture() {
  int driver = 0;
  fake::in_driver<int(int*)>("cuDriverGetVersion")(&driver);
  return std::min(driver, fake::number("cuda", 12040)) >= 11030;
}

struct Communicator {
  Communicator(Shared* shared, int rank, int size) : shared(shared), rank(rank), size(size) {}

  void meet() {
    ++shared->arrivals;
    for (++meetings; shared->arrivals < meetings * size;) usleep(100);
  }

  bool has_fault(const char* fault) const { return size > 1 && fake::has_fault(fault); }

  std::unique_lock<std::mutex> use() {
    std::unique_lock lock(in_use, std::try_to_lock);
    if (!lock.owns_lock()) fake::die("two threads used one communicator at once");
    return lock;
  }

  /// Queues `receive`, which sees what every rank has sent. `kind` tells collectives apart.
  int exchange(const void* from, size_t bytes, int kind, void* stream, const fake::Work& receive) {
    const auto turn = use();
    if (bytes > most_bytes) return invalid_argument;
    const bool may_fail = calls++ >= fake::number("after", 0);
    if (may_fail && has_fault("refuse")) return cuda_error;
    if (fake::in_driver<bool(void*)>("fake_is_capturing")(stream)) {
      if (!can_capture()) return invalid_usage;
      ++shared->captures;
      for (++captures; shared->captures < captures * size;) usleep(100);
    }
    return fake::enqueue(stream, [=, this] {
      if (may_fail && has_fault("lost_peer")) async_error = remote_error;
      while (may_fail && (has_fault("lost_peer") || has_fault("stall"))) pause();
      shared->signatures[rank] = bytes << 8 | kind;
      std::memcpy(shared->sent[rank], from, bytes);
      meet();
      while (shared->signatures[rank] != shared->signatures[(rank + 1) % size]) pause();
      receive();
      meet();
    });
  }

  Shared* shared;
  int rank, size;
  int meetings = 0, captures = 0, calls = 0;
  std::atomic<int> async_error = 0;
  std::mutex in_use;
};

template <class T>
int allreduce(const void* from, void* to, size_t count, int operation, Communicator& ranks,
              void* stream) {
  return ranks.exchange(from, count * sizeof(T), most_ranks + operation, stream, [=, &ranks] {
    auto* result = static_cast<T*>(std::memcpy(to, ranks.shared->sent[0], count * sizeof(T)));
    for (int rank = 1; rank < ranks.size; ++rank) {
      const auto* theirs = reinterpret_cast<const T*>(ranks.shared->sent[rank]);
      for (size_t i = 0; i < count; ++i) {
        const T a = result[i], b = theirs[i];
        result[i] = operation == 0 ? a + b : operation == 2 ? std::max(a, b) : std::min(a, b);
      }
    }
    if (fake::has_fault("wrong")) ++result[count - 1];
  });
}

}  // namespace

EXPORT int ncclGetVersion(int* version) { return *version = fake::number("version", 22105), 0; }

EXPORT int ncclGetUniqueId(UniqueId* id) {
  std::strcpy(id->path, "/tmp/ferry-nccl-XXXXXX");
  return close(mkstemp(id->path)) == 0 ? 0 : system_error;
}

EXPORT int ncclCommInitRank(Communicator** ranks, int size, UniqueId id, int rank) {
  static auto& all = *new std::list<Communicator>;
  const int file = open(id.path, O_RDWR);
  if (file < 0 || ftruncate(file, sizeof(Shared)) != 0) return system_error;
  void* shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *ranks = &all.emplace_back(static_cast<Shared*>(shared), rank, size);
  (*ranks)->meet();
  unlink(id.path);
  fake::misbehave();
  while ((*ranks)->has_fault("firewall")) pause();
  return (*ranks)->has_fault("no_network") ? system_error : 0;
}

EXPORT int ncclCommDestroy(Communicator* ranks) { return munmap(ranks->shared, sizeof(Shared)); }

EXPORT int ncclCommAbort(Communicator* ranks) { return ncclCommDestroy(ranks); }

EXPORT int ncclCommGetAsyncError(Communicator* ranks, int* error) {
  const auto turn = ranks->use();
  return *error = ranks->async_error, 0;
}

EXPORT int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation,
                         Communicator* ranks, void* stream) {
  if (operation != 0 && operation != 2 && operation != 3) return invalid_argument;
  switch (type) {
    case 2: return allreduce<int32_t>(from, to, count, operation, *ranks, stream);
    case 4: return allreduce<int64_t>(from, to, count, operation, *ranks, stream);
    case 7: return allreduce<float>(from, to, count, operation, *ranks, stream);
    case 8: return allreduce<double>(from, to, count, operation, *ranks, stream);
    default: return invalid_argument;
  }
}

EXPORT int ncclBroadcast(const void* from, void* to, size_t bytes, int type, int root,
                         Communicator* ranks, void* stream) {
  if (type != 1) return invalid_argument;
  return ranks->exchange(from, bytes, root, stream,
                         [=] { std::memcpy(to, ranks->shared->sent[root], bytes); });
}
