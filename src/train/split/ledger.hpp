#pragma once

// The samples that a model's weights have met, and in what role. It travels in the model's file, so
// that no later run tests them on what they were trained on.

#include <optional>
#include <string>
#include <vector>

#include "ferry/saving.hpp"

namespace ferry::runs {

/// In the order of how much the weights owe to the sample. The numbers are stored.
enum class Role : uint8_t { learnt, validated, tested, unused };

/// A sample in 62 bits: 52 for its inputs, and 10 for its label. The rest is room for a role.
class SampleMark {
 public:
  SampleMark(uint64_t of_inputs, uint64_t of_label)
      : bits_((of_inputs & ~uint64_t{0xfff}) | (of_label & 0xffc)) {}

  uint64_t with(Role role) const { return bits_ | static_cast<uint64_t>(role); }
  /// Corrected labels and renamed classes leave this as it was.
  uint64_t inputs() const { return bits_ >> 12; }
  uint64_t label() const { return bits_ >> 2 & 0x3ff; }
  SampleMark without_label() const { return {bits_, 0}; }

 private:
  uint64_t bits_;
};

struct Ledger {
  /// Each is `SampleMark::with` a role. Equal samples have one each.
  std::vector<uint64_t> entries;
  /// Of a huge dataset only the samples whose `inputs()` is below this are listed. Any other may
  /// have been learnt.
  uint64_t cutoff = UINT64_MAX;
  /// So many at the end are the samples of the latest run's training set, in their order.
  uint64_t latest = 0;

  static SampleMark mark_of(uint64_t entry) { return {entry, entry}; }
  static Role role_of(uint64_t entry) { return static_cast<Role>(entry & 3); }

  /// Lowers the cutoff until there are at most `most` entries.
  void trim(size_t most = size_t{1} << 21);
  Metadata to_metadata() const;
  /// Nothing if the metadata holds none. `path` is for errors.
  static std::optional<Ledger> from(const Metadata& metadata, const std::string& path);
};

/// As text for a checkpoint, and back. `path` is for errors.
std::string roles_text(const std::vector<Role>& roles);
std::vector<Role> parse_roles(const std::string& text, const std::string& path);

}  // namespace ferry::runs
