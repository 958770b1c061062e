#include "compile/arenas.hpp"
#include "ferry/error.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace ferry::core {

/// Those of one device.
class Arenas {
 public:
  explicit Arenas(Backend& backend) : device(backend) {}

  static Arenas& of(Backend& device) {
    static std::mutex mutex;
    static auto& all = *new std::map<Backend*, Arenas>;
    const Lock lock(mutex);
    return all.try_emplace(&device, device).first->second;
  }

  /// Whether an arena is much larger than any call needs. The caller holds the mutex.
  bool is_excessive(int64_t bytes) const {
    return claims.empty() || bytes > 2 * *claims.rbegin() + (1 << 20);
  }

  Backend& device;
  std::mutex turn, mutex;
  std::multiset<int64_t> claims;
  /// Nodes move between this and the loans, so giving an arena back allocates nothing.
  std::multimap<int64_t, std::vector<Memory>> idle;
};

namespace {

/// Sizes that have grown once will grow again, and each new arena undoes a GPU's captures.
int64_t with_headroom(int64_t bytes) { return bytes + std::min<int64_t>(bytes, 256 << 20); }

/// A plan's numbers follow its last buffer, and may reach past the end of a piece.
constexpr int64_t overhang = 2 << 20;

std::vector<Memory> allocate_pieces(Backend& device, int64_t bytes) {
  const int64_t piece = arena_piece_bytes(device);
  std::vector<Memory> pieces;
  for (; bytes >= 0; bytes -= piece)
    pieces.push_back(device.pool().allocate(std::min(bytes, piece + overhang)));
  return pieces;
}

}  // namespace

int64_t arena_piece_bytes(const Backend& device) {
  const GpuTarget* target = target_of(device);
  const int64_t most = target != nullptr ? target->largest_allocation : INT64_MAX;
  return (most / overhang - 1) * overhang;
}

ArenaClaim::ArenaClaim(Backend& device, int64_t bytes)
    : arenas_(Arenas::of(device)), bytes_(bytes) {
  const Lock lock(arenas_.mutex);
  arenas_.claims.insert(bytes);
}

ArenaClaim::~ArenaClaim() {
  if (was_forked_midway()) return;
  const Lock lock(arenas_.mutex);
  arenas_.claims.erase(arenas_.claims.find(bytes_));
  std::erase_if(arenas_.idle, [&](const auto& arena) { return arenas_.is_excessive(arena.first); });
}

ArenaLoan::ArenaLoan(const ArenaClaim& claim) : arenas_(claim.arenas_) {
  Backend& device = arenas_.device;
  if (!device.is_host()) turn_.emplace(arenas_.turn);
  {
    const Lock lock(arenas_.mutex);
    if (!arenas_.idle.empty()) arena_ = arenas_.idle.extract(std::prev(arenas_.idle.end()));
  }
  if (!arena_.empty() && arena_.key() >= claim.bytes_) return;
  int64_t bytes = claim.bytes_;
  std::vector<Memory> memory;
  if (!arena_.empty()) {
    // Freeing stalls a GPU, so there a small arena is left in the pool.
    const bool frees = device.is_host() || arena_.key() > 256 << 20;
    arena_ = {};
    if (frees) device.pool().trim();
    try {
      // The host's limit counts pages that are never touched too, and it has nothing to undo.
      const int64_t roomy = device.is_host() ? bytes + bytes / 8 : with_headroom(bytes);
      memory = allocate_pieces(device, roomy);
      bytes = roomy;
    } catch (const OutOfMemoryError&) {
      // What the call itself needs may still fit.
    }
  }
  std::multimap<int64_t, std::vector<Memory>> maker;
  arena_ =
      maker.extract(maker.emplace(bytes, memory.empty() ? allocate_pieces(device, bytes) : memory));
}

ArenaLoan::~ArenaLoan() {
  const Lock lock(arenas_.mutex);
  if (!arenas_.is_excessive(arena_.key())) arenas_.idle.insert(std::move(arena_));
}

}  // namespace ferry::core
