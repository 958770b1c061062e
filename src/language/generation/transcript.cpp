#include "language/generation/transcript.hpp"

#include <algorithm>
#include <utility>

namespace ferry::language {

std::string Transcript::add(const std::string& piece, bool is_last) {
  if (has_stopped_) return {};
  held_ += piece;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  has_stopped_ = end != std::string::npos;
  if (has_stopped_ || is_last) return std::exchange(held_, {}).substr(0, end);

  const auto begins_stop = [&](std::string_view rest) {
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(rest); });
  };
  end = 0;
  while (end < held_.size() && !begins_stop(std::string_view(held_).substr(end))) ++end;
  std::string certain = held_.substr(0, end);
  held_.erase(0, end);
  return certain;
}

}  // namespace ferry::language
