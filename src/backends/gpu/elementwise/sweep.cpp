#include "backends/gpu/elementwise/sweep.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "backends/gpu/codegen/elements.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int widest_vector = 16;
/// What a thread holds of a patch, and how much code it has for one.
constexpr int64_t most_patch_bytes = 256, most_patch_instructions = 1024;
/// Enough for every multiprocessor to be full.
constexpr int64_t items_to_fill = 2048;

int64_t product_of(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

bool is_large(const Mapping& mapping, size_t operand) {
  const Operand& own = mapping.operands[operand];
  return !own.is_iota && distinct_elements(own.layout) == own.shape().elements();
}

/// Widens `extents` to take in up to so many of the form's neighbouring elements.
void take_in_run(std::vector<int64_t>& extents, const Affine& form,
                 const std::vector<int64_t>& sizes, int64_t wanted) {
  for (int64_t run = 1; run < wanted;) {
    const size_t loop = std::ranges::find(form.steps, run) - form.steps.begin();
    if (loop == sizes.size()) return;
    const int64_t extent = std::gcd(sizes[loop], wanted / run);
    extents[loop] = std::max(extents[loop], extent);
    if (extent < sizes[loop] || extent == 1) return;
    run *= extent;
  }
}

}  // namespace

Sweep::Sweep(const Assembly& assembly, Mapping mapping, const Shape& shape, int most_lanes)
    : mapping_(std::move(mapping)),
      sizes_(shape.begin(), shape.end()),
      extents_(sizes_.size(), 1),
      threads_(assembly.block_threads()) {
  const int last = shape.rank() - 1;
  bool crosses = false;
  int64_t element_bytes = 0, column_bytes = 0;
  for (size_t operand = 0; operand < mapping_.operands.size(); ++operand) {
    const std::vector<int64_t>& steps = mapping_.forms[operand].steps;
    if (!is_large(mapping_, operand)) {
      if (steps[last] != 0 && std::ranges::count(steps, 0) == last)
        column_bytes += size_of(mapping_.operands[operand].dtype);
      continue;
    }
    crosses = crosses || (steps[last] != 1 && std::ranges::count(steps, 1) > 0);
    element_bytes += size_of(mapping_.operands[operand].dtype);
  }
  // Both depend on the sizes, and a kernel for any size should not.
  const bool adapts = assembly.specialises() && most_lanes > 1;
  if (!(adapts && crosses && (try_patches(widest_vector) || try_patches(widest_vector / 2)))) {
    lanes_ = {last, std::min(most_lanes, mapping_.natural_width(last, sizes_[last]))};
    extents_[last] = lanes_.width;
  }
  const int64_t elements = product_of(extents_);
  items_ = shape.elements() / elements;
  keeps_columns_ = adapts && patch_.empty() && threads_ % (sizes_[last] / lanes_.width) == 0;
  const auto wants_more = [&] {
    // A norm's many numbers for each channel would keep L1 busier than the elements keep memory.
    return rounds_ * elements * element_bytes < 2 * widest_vector ||
           (keeps_columns_ && 2 * column_bytes > 5 * rounds_ * element_bytes);
  };
  while (adapts && rounds_ < 8 && wants_more() &&
         2 * rounds_ * elements * std::ssize(mapping_.expr->code) <= most_patch_instructions &&
         items_ / rounds_ >= 2 * items_to_fill * assembly.target().multiprocessors) {
    rounds_ *= 2;
  }
}

bool Sweep::try_patches(int vector_bytes) {
  std::vector<int64_t> extents(sizes_.size(), 1);
  int64_t input_bytes = 0;
  for (size_t operand = 0; operand < mapping_.operands.size(); ++operand) {
    if (!is_large(mapping_, operand)) continue;
    const int bytes = size_of(mapping_.operands[operand].dtype);
    take_in_run(extents, mapping_.forms[operand], sizes_, std::clamp(vector_bytes / bytes, 1, 8));
    if (operand < mapping_.inputs) input_bytes += bytes;
  }
  const int64_t elements = product_of(extents);
  if (elements * input_bytes > most_patch_bytes ||
      elements * std::ssize(mapping_.expr->code) > most_patch_instructions) {
    return false;
  }
  extents_ = extents;
  patch_ = offsets_within(extents);
  return true;
}

int64_t Sweep::blocks() const { return ceil_div(items_, int64_t{threads_} * rounds_); }

std::vector<Sweep::Run> Sweep::runs_of(size_t operand) const {
  const Affine& form = mapping_.forms[operand];
  std::multimap<int64_t, size_t> by_address;
  for (const Offset& offset : patch_) {
    by_address.emplace(
        std::inner_product(offset.begin(), offset.end(), form.steps.begin(), form.start),
        by_address.size());
  }
  int64_t width = is_large(mapping_, operand)
                      ? std::min(8, widest_vector / size_of(mapping_.operands[operand].dtype))
                      : 1;
  for (size_t loop = 0; loop < sizes_.size(); ++loop) {
    if (extents_[loop] < sizes_[loop]) width = std::gcd(width, form.steps[loop] * extents_[loop]);
  }
  for (width = std::gcd(width, std::ssize(patch_));; width /= 2) {
    std::vector<Run> runs;
    int64_t first = 0;
    bool are_whole = true;
    for (const auto& [address, element] : by_address) {
      if (runs.empty() || std::ssize(runs.back()) == width) runs.emplace_back(), first = address;
      are_whole = are_whole && first % width == 0 && address == first + std::ssize(runs.back());
      runs.back().push_back(element);
    }
    if (are_whole) return runs;
  }
}

Position Sweep::moved(const StageCode& code, const Position& corner, size_t element) const {
  const Offset& offset = patch_[element];
  return corner + code.travel(consecutive(0, static_cast<int>(offset.size())),
                              {offset.begin(), offset.end()});
}

std::vector<StageCode::Fetched> Sweep::fetch_patch(const StageCode& code, const Position& corner,
                                                   Value guard) const {
  std::vector<StageCode::Fetched> all(patch_.size(), StageCode::Fetched(mapping_.inputs));
  for (size_t input = 0; input < mapping_.inputs; ++input) {
    const DType dtype = mapping_.operands[input].dtype;
    for (const Run& run : runs_of(input)) {
      const Position position = moved(code, corner, run[0]);
      const Values words = run.size() == 1
                               ? code.fetch_one(input, position, guard)
                               : load_words({mapping_.first_buffer + static_cast<int>(input)},
                                            position.forms[input], dtype, std::ssize(run), guard);
      const size_t in_word = run.size() / words.size();
      for (size_t i = 0; i < run.size(); ++i)
        all[run[i]][input] = {words[i / in_word] >> (i % in_word * size_of(dtype) * 8)};
    }
  }
  return all;
}

void Sweep::write(const StageCode& code, const Position& corner, Value guard,
                  const std::vector<StageCode::Fetched>& fetched) const {
  if (patch_.empty()) return code.write_results(corner, guard, code.evaluate_fetched(fetched[0]));
  std::vector<LaneValues> results;
  results.reserve(fetched.size());
  for (const StageCode::Fetched& inputs : fetched) results.push_back(code.evaluate_fetched(inputs));
  for (size_t output = mapping_.inputs; output < mapping_.operands.size(); ++output) {
    for (const Run& run : runs_of(output)) {
      Values values;
      for (const size_t element : run)
        values.push_back(results[element][output - mapping_.inputs][0]);
      store_elements({mapping_.first_buffer + static_cast<int>(output)},
                     moved(code, corner, run[0]).forms[output], mapping_.operands[output].dtype,
                     values, guard);
    }
  }
}

void Sweep::print(Value block) const {
  const Value first = block * (threads_ * rounds_) + thread_index(), items = size(items_);
  when(first < items, [&] {
    const StageCode code(mapping_, lanes_);
    std::vector<int64_t> counts = sizes_;
    for (size_t loop = 0; loop < counts.size(); ++loop) counts[loop] /= extents_[loop];
    std::vector<std::tuple<Position, Value, std::vector<StageCode::Fetched>>> taken;
    StageCode::Fetched of_columns;
    for (int round = 0; round < rounds_; ++round) {
      const Value item = first + round * threads_;
      Values indices = unravel(item, sizes(counts));
      for (size_t loop = 0; loop < counts.size(); ++loop)
        indices[loop] = indices[loop] * extents_[loop];
      const Position corner = code.at(indices);
      const Value exists = round == 0 ? Value(true) : item < items;
      if (keeps_columns_ && round == 0)
        of_columns =
            code.fetch_still(corner, true, consecutive(0, static_cast<int>(counts.size()) - 1));
      taken.emplace_back(corner, exists,
                         patch_.empty() ? std::vector(1, code.fetch(corner, exists, of_columns))
                                        : fetch_patch(code, corner, exists));
    }
    for (const auto& [corner, exists, fetched] : taken) write(code, corner, exists, fetched);
  });
}

}  // namespace ferry::core::gpu
