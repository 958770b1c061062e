#include "autotune/winners.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/disk_cache.hpp"
#include "plugins/extension.hpp"

namespace ferry::core {
namespace {

constexpr const char* topic = "winners";

}  // namespace

WinnerNote::WinnerNote(const Backend& device, const Problem& problem, const Demands& demands,
                       std::span<const Candidate> candidates) {
  // A library's candidates have its version in their names.
  for (const Candidate& candidate : candidates) names_.push_back(candidate.name);
  const std::string driver = device.name().substr(0, device.name().find(':'));
  key_ = fmt::format("ferry {}, {}, {} {}, {}\n{}", FERRY_VERSION, device.description(), driver,
                     extension_status(driver).version, fmt::join(names_, " "),
                     Key().add(problem, demands).bytes());
}

std::optional<size_t> WinnerNote::read() const {
  const auto found = std::find(names_.begin(), names_.end(), read_cache(topic, key_));
  if (found == names_.end()) return {};
  return found - names_.begin();
}

void WinnerNote::write(const Measurement& winner) const { write_cache(topic, key_, winner.name); }

}  // namespace ferry::core
