#pragma once

#include <optional>

#include "autotune/measuring.hpp"

namespace ferry::core {

/// The note on disk of which of these candidates won a problem. Anything that could change the
/// winner makes it another note: the demands, the device, a version, the list itself.
class WinnerNote {
 public:
  WinnerNote(const Backend& device, const Problem& problem, const Demands& demands,
             std::span<const Candidate> candidates);

  /// The winner's place among the candidates.
  std::optional<size_t> read() const;
  void write(const Measurement& winner) const;

 private:
  std::vector<std::string> names_;
  std::string key_;
};

}  // namespace ferry::core
