#include "backends/gpu/elementwise/streaming.hpp"

#include <algorithm>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/elementwise/sweep.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/reduce/reduction.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

std::vector<int64_t> listed(const Shape& shape) { return {shape.begin(), shape.end()}; }

Lanes lanes_along(const Mapping& mapping, int loop, const std::vector<int64_t>& sizes) {
  return {loop, mapping.natural_width(loop, sizes[loop])};
}

/// Along whichever of the job's two innermost loops the source is read in order.
Lanes lanes_for(const Mapping& source, const ReducingJob& job) {
  const int kept = job.kept.back();
  const int reduced = job.reduced.back();
  const bool along_reduced = job.sizes[reduced] >= 4 && source.pace(reduced) < source.pace(kept);
  return lanes_along(source, along_reduced ? reduced : kept, job.sizes);
}

/// What is the same for all of a result's items is read once.
auto reader_of(const Mapping& source, const ReducingJob& job) {
  return [&](Lanes lanes, const Values& first, Value has_result) {
    const StageCode code(source, lanes);
    const StageCode::Fetched still = code.fetch_still(code.at(first), has_result, job.reduced);
    return [code, still](const Values& indices, Value guard) {
      return code.evaluate_fetched(code.fetch(code.at(indices), guard, still));
    };
  };
}

std::vector<int> result_loops(const Gemm& gemm) {
  std::vector<int> loops;
  for (const Role role : {Role::batch, Role::row, Role::column}) {
    for (const int loop : gemm.loops_of(role)) loops.push_back(loop);
  }
  return loops;
}

ReducingJob product_job(const char* name, const Gemm& gemm) {
  ReducingJob job{.name = name,
                  .kept = result_loops(gemm),
                  .reduced = gemm.loops_of(Role::k),
                  .parts = {{Reducer::sum, type_for(gemm.dtype)}},
                  .epilogue = &gemm.epilogue};
  for (const Loop& loop : gemm.loops) job.sizes.push_back(loop.size);
  return job;
}

/// Has each thread work out a result and its partner together, if the epilogue reads partners.
ReducingJob with_partners(ReducingJob job, const Gemm& gemm) {
  if (!gemm.partner_loop) return job;
  const int loop = *gemm.partner_loop;
  job.parts.push_back(job.parts[0]);
  job.partner_loop = loop;
  job.sizes[loop] = 1;
  if (job.lanes.loop == loop) job.lanes.width = 1;
  const auto of_partner = [loop](Values indices) {
    indices[loop] = 1;
    return indices;
  };
  job.make_reader = [make = job.make_reader, of_partner](Lanes lanes, const Values& first,
                                                         Value has_result) {
    return
        [own = make(lanes, first, has_result), other = make(lanes, of_partner(first), has_result),
         of_partner](const Values& indices, Value guard) {
          return LaneValues{own(indices, guard)[0], other(of_partner(indices), guard)[0]};
        };
  };
  if (!job.prefetch) return job;
  job.prefetch = [one = job.prefetch, of_partner](Lanes lanes, const Values& indices, Value guard) {
    one(lanes, indices, guard);
    one(lanes, of_partner(indices), guard);
  };
  return job;
}

}  // namespace

void add_elementwise(Assembly& assembly, const Problem& problem) {
  const Problem merged = with_merged_axes(problem);
  const Sweep sweep(assembly, epilogue_mapping(merged), merged.epilogue.shape);
  assembly.add_kernel("elementwise", sweep.blocks(), assembly.block_threads(),
                      [&] { sweep.print(block_index_from_end()); });
}

void add_reduction(Assembly& assembly, const Problem& problem, bool may_split) {
  const Problem merged = with_merged_axes(problem);
  const auto& reduction = std::get<Reduction>(merged.root);
  const Stage& stage = merged.prologues[0];
  const Mapping source = prologue_mapping(merged, 0);
  const Mapping epilogue = epilogue_mapping(merged);
  const auto first_reduced = static_cast<int>(reduction.axes[0]);
  ReducingJob job{.name = "reduction",
                  .sizes = listed(stage.shape),
                  .kept = consecutive(0, first_reduced),
                  .reduced = consecutive(first_reduced, stage.shape.rank()),
                  .epilogue = &epilogue,
                  .may_split = may_split};
  job.lanes = lanes_for(source, job);
  const int64_t run = job.sizes[job.reduced.back()];
  job.results_interleave =
      job.reduced.size() > 1 && source.pace(job.kept.back()) == run && run <= 4 * job.lanes.width;
  for (const Reducer reducer : reduction.reducers) {
    job.parts.push_back({reducer, type_for(stage.expr.dtype(static_cast<int>(job.parts.size())))});
  }
  job.make_reader = reader_of(source, job);
  add_reducing_kernels(assembly, job);
}

void add_direct_gemm(Assembly& assembly, const Gemm& gemm, bool may_split) {
  ReducingJob job = product_job("direct_product", gemm);
  job.may_split = may_split;
  const auto weight = [](const Mapping& side) {
    int64_t bytes = 0;
    for (const Operand& operand : side.operands) bytes += operand.distinct_bytes();
    return bytes;
  };
  const Mapping* heaviest = weight(gemm.left) > weight(gemm.right) ? &gemm.left : &gemm.right;
  if (weight(gemm.epilogue) > weight(*heaviest)) heaviest = &gemm.epilogue;
  job.kept = heaviest->in_memory_order(gemm.epilogue.in_memory_order(job.kept));
  job.lanes = lanes_for(*heaviest, job);
  if (gemm.left.limits_move_with(job.lanes.loop) || gemm.right.limits_move_with(job.lanes.loop)) {
    job.lanes.width = 1;
  }
  // With few rows the time is that of the weights' bytes, so memory should never stand idle.
  if (heaviest != &gemm.epilogue && heaviest->is_plain() && job.lanes.loop == job.reduced.back()) {
    job.prefetch = [heaviest](Lanes lanes, const Values& indices, Value guard) {
      const StageCode code(*heaviest, lanes);
      const Position position = code.at(indices);
      prefetch({{heaviest->first_buffer}, position.forms[0], size_of(heaviest->operands[0].dtype)},
               code.is_inside(position, guard));
    };
  }
  job.make_reader = [&](Lanes lanes, const Values& /*first*/, Value /*has_result*/) {
    return [left = StageCode(gemm.left, lanes), right = StageCode(gemm.right, lanes)](
               const Values& indices, Value guard) {
      const Position a = left.at(indices);
      const Position b = right.at(indices);
      // Both are zeroed in the padding, so that it gives zero even against an infinity.
      guard = right.is_inside(b, left.is_inside(a, guard));
      Values products = left.evaluate_or_zero(a, guard);
      const Values factors = right.evaluate_or_zero(b, guard);
      for (size_t lane = 0; lane < factors.size(); ++lane)
        products[lane] = products[lane] * factors[lane];
      return LaneValues{products};
    };
  };
  add_reducing_kernels(assembly, with_partners(job, gemm));
}

void add_partial_sums(Assembly& assembly, const Gemm& gemm, Region partials, int64_t splits) {
  ReducingJob job = product_job("sum_partials", gemm);
  job.may_split = false;
  job.serves_any_count = true;
  job.reduced.resize(1);
  job.sizes[job.reduced[0]] = splits;
  job.lanes = lanes_along(gemm.epilogue, job.kept.back(), job.sizes);
  job.lanes.width = std::min(job.lanes.width, 4);

  Affine address{0, std::vector<int64_t>(job.sizes.size())};
  int64_t stride = 1;
  for (auto loop = job.kept.rbegin(); loop != job.kept.rend(); ++loop) {
    if (job.sizes[*loop] > 1) address.steps[*loop] = stride;
    stride *= job.sizes[*loop];
  }
  address.steps[job.reduced[0]] = stride;
  const DType dtype = compute_type(gemm.dtype);
  const Expr expr = leaf_expr(ScalarOp::input, dtype);
  const Mapping source{&expr, partials.buffer, 1, {{dtype}}, {address}};
  job.make_reader = reader_of(source, job);
  add_reducing_kernels(assembly, with_partners(job, gemm));
}

}  // namespace ferry::core::gpu
