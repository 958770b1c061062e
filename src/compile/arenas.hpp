#pragma once

// A plan owns no arena, and borrows one for each call. So memory is that of the largest call, and
// not the sum over all plans.

#include <map>
#include <optional>

#include "device/backend.hpp"
#include "platform/forks.hpp"

namespace ferry::core {

class Arenas;

/// Where a device limits one allocation, an arena is several, each of which has so many of its
/// bytes.
int64_t arena_piece_bytes(const Backend& device);

/// Says that calls will come which need so many bytes. An arena goes when no claim is near its
/// size.
class ArenaClaim {
 public:
  ArenaClaim(Backend& device, int64_t bytes);
  ArenaClaim(const ArenaClaim&) = delete;
  ArenaClaim& operator=(const ArenaClaim&) = delete;
  ~ArenaClaim();

 private:
  friend class ArenaLoan;
  Arenas& arenas_;
  int64_t bytes_;
};

/// On the CPU each call that is running has an arena of its own. A GPU has one queue and so needs
/// only one, but a call's work must be queued as a unit: one loan there waits for another.
class ArenaLoan {
 public:
  explicit ArenaLoan(const ArenaClaim& claim);
  ArenaLoan(const ArenaLoan&) = delete;
  ArenaLoan& operator=(const ArenaLoan&) = delete;
  ~ArenaLoan();

  const std::vector<Memory>& pieces() const { return arena_.mapped(); }

 private:
  Arenas& arenas_;
  std::optional<Lock> turn_;
  std::multimap<int64_t, std::vector<Memory>>::node_type arena_;  ///< Its size, and its memory.
};

}  // namespace ferry::core
