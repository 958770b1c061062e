// An NCCL on the fake driver, whose ranks meet in a file that they all map.
//
// Settings: version, fault (abort, hang, exit, wrong, no_network).

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>

#include "fake.hpp"

namespace {

constexpr int system_error = 2, invalid_argument = 4;
constexpr size_t most_ranks = 4, most_bytes = 40 << 20;

struct UniqueId {
  char path[128];
};

struct Shared {
  std::atomic<int> arrivals;
  alignas(8) char sent[most_ranks][most_bytes];
};

struct Communicator {
  Shared* shared;
  int rank, size;
  int meetings = 0;

  void meet() {
    ++shared->arrivals;
    for (++meetings; shared->arrivals < meetings * size;) usleep(100);
  }

  /// Queues `receive`, which sees what every rank has sent.
  int exchange(const void* from, size_t bytes, void* stream, const fake::Work& receive) {
    if (bytes > most_bytes) return invalid_argument;
    return fake::enqueue(stream, [=, this] {
      std::memcpy(shared->sent[rank], from, bytes);
      meet();
      receive();
      meet();
    });
  }
};

template <class T>
int allreduce(const void* from, void* to, size_t count, int operation, Communicator& ranks,
              void* stream) {
  return ranks.exchange(from, count * sizeof(T), stream, [=, &ranks] {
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
  *ranks = &all.emplace_back(Communicator{static_cast<Shared*>(shared), rank, size});
  (*ranks)->meet();
  unlink(id.path);
  fake::misbehave();
  return size > 1 && fake::has_fault("no_network") ? system_error : 0;
}

EXPORT int ncclCommDestroy(Communicator* ranks) { return munmap(ranks->shared, sizeof(Shared)); }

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
  return ranks->exchange(from, bytes, stream,
                         [=] { std::memcpy(to, ranks->shared->sent[root], bytes); });
}
