#include "backends/gpu/indexing/resampling.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/reduce/reduction.hpp"
#include "ir/resampling.hpp"

namespace ferry::core::gpu {

void add_resampling(Assembly& assembly, const Problem& problem) {
  const std::vector<double>& attributes = std::get<Composite>(problem.root).attributes;
  const std::vector<int> axes(attributes.begin(), attributes.end());
  const Shape& shape = problem.epilogue.shape;
  std::vector<Mapping> inputs = prologue_mappings(problem);
  Mapping epilogue = epilogue_mapping(problem);

  // The loops are the result's axes, then the taps along each that is resampled.
  ReducingJob job{
      .name = "resampling",
      .sizes = {shape.begin(), shape.end()},
      .kept = epilogue.in_memory_order(consecutive(0, shape.rank())),
      .reduced = consecutive(shape.rank(), shape.rank() + static_cast<int>(axes.size())),
      .parts = {{Reducer::sum, type_for(problem.prologues[0].expr.dtype())}},
      .epilogue = &epilogue};
  for (size_t i = 0; i < axes.size(); ++i)
    job.sizes.push_back(problem.prologues[Resampling::positions(i)].shape[1]);
  for (Affine& form : epilogue.forms) form.steps.resize(job.sizes.size());
  job.lanes = {job.kept.back()};
  if (std::ranges::count(axes, job.lanes.loop) == 0)
    job.lanes.width = epilogue.natural_width(job.lanes.loop, job.sizes[job.lanes.loop]);
  // Failing vectors, a thread's results should at least share what it reads of the tables.
  const bool has_vectors = job.lanes.width > 1;
  for (const int loop : job.kept) {
    const auto width = static_cast<int>(std::gcd(job.sizes[loop], 8));
    if (!has_vectors && assembly.specialises() && std::ranges::count(axes, loop) == 0 &&
        width > job.lanes.width) {
      job.lanes = {loop, width};
    }
  }

  job.make_reader = [&](Lanes lanes, const Values& /*first*/, Value /*has_result*/) {
    std::vector<StageCode> codes;
    codes.reserve(inputs.size());
    for (const Mapping& input : inputs) codes.emplace_back(input, codes.empty() ? lanes : Lanes());
    return [codes, &axes, rank = shape.rank()](const Values& indices, Value guard) {
      Values source(indices.begin(), indices.begin() + rank);
      Value weight, exists = guard;
      for (size_t i = 0; i < axes.size(); ++i) {
        const auto entry = [&](const StageCode& table) {
          return table.evaluate(table.at({indices[axes[i]], indices[rank + i]}), guard)[0][0];
        };
        source[axes[i]] = entry(codes[Resampling::positions(i)]);
        exists = exists & (source[axes[i]] >= 0);
        const Value own = entry(codes[Resampling::weights(i)]);
        weight = i == 0 ? own : weight * own;
      }
      Values terms = codes[0].evaluate_or_zero(codes[0].at(source), exists);
      for (Value& term : terms) term = term * weight;
      return LaneValues{terms};
    };
  };
  add_reducing_kernels(assembly, job);
}

}  // namespace ferry::core::gpu
