#include "train/crew.hpp"

#include <fmt/format.h>

#include <numeric>

#include "platform/environment.hpp"

namespace ferry::runs {
namespace {

/// Every rank's numbers, one after another. Each adds its own to the others' zeros.
std::vector<double> joined(const Ranks& ranks, const std::vector<double>& own) {
  std::vector<int64_t> counts(ranks.count());
  counts[ranks.rank()] = std::ssize(own);
  counts = ranks.allreduce(Tensor(counts, {counts.size()})).to_vector<int64_t>();
  std::vector<double> all(std::reduce(counts.begin(), counts.end()));
  std::ranges::copy(own, all.begin() + std::reduce(counts.begin(), counts.begin() + ranks.rank()));
  return ranks.allreduce(Tensor(all, {all.size()})).to_vector<double>();
}

}  // namespace

void Crew::note(const std::string& text) const {
  if (is_leader() && !callbacks_.on_note) core::warn_once(text);
  tell(&RunCallbacks::on_note, text);
}

bool Crew::should_stop() const {
  const int is_asked = callbacks_.should_stop && callbacks_.should_stop() ? 1 : 0;
  if (ranks_.count() == 1) return is_asked != 0;
  return ranks_.allreduce(Tensor({is_asked}, {}), Combine::max).item<int>() != 0;
}

std::string Crew::leaders(const std::string& text) const {
  std::vector<uint8_t> bytes(text.begin(), text.end());
  bytes.resize(ranks_.broadcast(Tensor({std::ssize(text)}, {})).item<int64_t>());
  bytes = ranks_.broadcast(Tensor(bytes, {bytes.size()})).to_vector<uint8_t>();
  return {bytes.begin(), bytes.end()};
}

void Crew::require_same(const std::string& text, const std::string& what) const {
  if (leaders(text) == text) return;
  throw Error(fmt::format(
      "This rank and rank 0 differ in {}. Give all the ranks the same arguments, and the same "
      "files at the same paths.",
      what));
}

void Crew::gather(const Verdicts& own, Verdicts& all) const {
  constexpr size_t fields = 6;
  std::vector<double> numbers;
  for (const Verdict& one : own) {
    numbers.insert(numbers.end(), {static_cast<double>(one.output), one.truth, one.guess,
                                   one.probability, one.loss, one.error});
  }
  if (ranks_.count() > 1) numbers = joined(ranks_, numbers);
  for (size_t first = 0; first < numbers.size(); first += fields) {
    const double* row = &numbers[first];
    const auto output = static_cast<int64_t>(row[0]);
    const int64_t sample = all.empty() ? 0 : all.back().sample + (output == 0 ? 1 : 0);
    all.push_back({sample, output, row[1], row[2], row[3], row[4], row[5]});
  }
}

}  // namespace ferry::runs
