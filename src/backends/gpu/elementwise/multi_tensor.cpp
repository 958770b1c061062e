#include "backends/gpu/elementwise/multi_tensor.hpp"

#include <algorithm>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/stage_code.hpp"
#include "backends/gpu/elementwise/sweep.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

/// The kernel has the registers of its hungriest part, which is one of many small tensors.
int most_lanes(const Mapping& mapping) { return mapping.operands.size() > 16 ? 1 : 8; }

/// One stage's part in a maximum. An item is as many neighbouring elements as there are lanes.
struct Share {
  Share(Mapping stage, const Shape& elements)
      : mapping(std::move(stage)), shape(elements.begin(), elements.end()) {
    const int last = elements.rank() - 1;
    lanes = {last, std::min(most_lanes(mapping), mapping.natural_width(last, shape[last]))};
    shape[last] /= lanes.width;
    items = elements.elements() / lanes.width;
  }

  Position position_of(const StageCode& code, Value item) const {
    Values indices = unravel(item, sizes(shape));
    indices.back() = indices.back() * lanes.width;
    return code.at(indices);
  }

  Mapping mapping;
  std::vector<int64_t> shape;
  Lanes lanes;
  int64_t items;
};

/// Finds this block's part by bisection, and gives `body` the block's number within it. `starts`
/// has each part's first block, and then the number of all.
void with_own_part(const std::vector<int64_t>& starts, size_t first, size_t end,
                   const std::function<void(size_t part, Value block)>& body) {
  if (end - first == 1) return body(first, block_index() - size(starts[first]));
  const size_t half = (first + end) / 2;
  const Value middle = size(starts[half]);
  when(block_index() < middle, [&] { with_own_part(starts, first, half, body); });
  when(block_index() >= middle, [&] { with_own_part(starts, half, end, body); });
}

void add_batch(Assembly& assembly, std::span<const Problem> batch) {
  std::vector<Problem> merged;
  merged.reserve(batch.size());
  std::vector<Sweep> sweeps;
  std::vector<int64_t> starts = {0};
  int first_buffer = 0;
  for (const Problem& given : batch) {
    const Problem& problem = merged.emplace_back(with_merged_axes(given));
    Mapping mapping = epilogue_mapping(problem);
    mapping.first_buffer += first_buffer;
    first_buffer += problem.end_of_outputs();
    sweeps.emplace_back(assembly, mapping, problem.epilogue.shape, most_lanes(mapping));
    starts.push_back(starts.back() + sweeps.back().blocks());
  }
  assembly.add_kernel("multi_tensor", starts.back(), assembly.block_threads(), [&] {
    with_own_part(starts, 0, sweeps.size(),
                  [&](size_t part, Value block) { sweeps[part].print(block); });
  });
}

/// Of the threads' values, for the first of them.
Value block_maximum(Value own, int threads) {
  constexpr int bytes = 4, fan_in = 16;
  const Region shared = Kernel::current().allocate_shared(threads * bytes);
  store({shared, thread_index(), bytes}, {own});
  const Variable best(own);
  for (int left = threads; left > 1; left = std::max(left / fan_in, 1)) {
    const int next = std::max(left / fan_in, 1);
    barrier();
    when(thread_index() < next, [&] {
      Value found = best.get();
      for (int other = next; other < left; other += next) {
        found = larger(found, load({shared, thread_index() + other, bytes}, Type::i32, 1)[0]);
      }
      best.set(found);
      store({shared, thread_index(), bytes}, {found});
    });
  }
  return best.get();
}

/// Writes a maximum for each block to the problem's output, from `first_result` on. Gives their
/// number.
int64_t add_partial_maxima(Assembly& assembly, const Problem& problem, int64_t first_result) {
  std::vector<Share> shares;
  int64_t items = 0;
  for (size_t part = 0; part < problem.prologues.size(); ++part) {
    items +=
        shares.emplace_back(prologue_mapping(problem, part), problem.prologues[part].shape).items;
  }
  const int threads = assembly.block_threads();
  // Several rounds pay for a block's barriers, as long as there are blocks enough to fill the GPU.
  const auto rounds = static_cast<int>(
      std::clamp<int64_t>(items / (assembly.target().multiprocessors * int64_t{4096}), 1, 8));
  std::vector<int64_t> starts = {0};
  for (const Share& share : shares)
    starts.push_back(starts.back() + ceil_div(share.items, threads * rounds));
  const int64_t blocks = starts.back();
  assembly.add_kernel("partial_maxima", blocks, threads, [&] {
    const Variable best(convert(0, Type::i32));
    // The loop is outermost, so that the assembler does not unroll one for each share.
    loop(0, rounds, 1, [&](Value round) {
      with_own_part(starts, 0, shares.size(), [&](size_t part, Value block) {
        const Share& share = shares[part];
        const StageCode code(share.mapping, share.lanes);
        const Value item = (block * rounds + round) * threads + thread_index();
        when(item < size(share.items), [&] {
          const LaneValues found = code.evaluate(share.position_of(code, item), true);
          for (const Value& lane : found[0]) best.set(larger(best.get(), lane));
        });
      });
    });
    const Value whole = block_maximum(best.get(), threads);
    store_narrow({Region{problem.first_output()}, block_index() + size(first_result), 1}, 1, whole,
                 thread_index() == 0);
  });
  return blocks;
}

RunnablePtr joint_maximum(GpuBackend& device, const Problem& problem, const Demands& demands,
                          const CandidateSource& source) {
  const auto bytes = [](int64_t count) { return Operand{DType::u8, dense_layout({count}, {0})}; };
  std::vector<std::pair<RunnablePtr, std::vector<int>>> kernels;
  int64_t partials = 0;
  for (size_t first = 0, end = 0; first < problem.prologues.size(); first = end) {
    Problem some{.root = problem.root, .epilogue = {.shape = {1}}, .outputs = {bytes(1)}};
    const auto fits = [&](size_t stop) {
      return problem.first_buffer(stop) - problem.first_buffer(first) <
             device.target().max_buffer_arguments;
    };
    do {
      some.prologues.push_back(problem.prologues[end++]);
    } while (end < problem.prologues.size() && fits(end + 1));
    int64_t more = 0;
    const auto add = [&](Assembly& assembly) {
      more = add_partial_maxima(assembly, some, partials);
    };
    kernels.emplace_back(Assembly::of(device, {&some, 1}, demands, add),
                         consecutive(problem.first_buffer(first), problem.first_buffer(end)));
    partials += more;
  }

  const auto sequence = std::make_shared<Sequence>(problem);
  const int scratch = sequence->add_temporary(partials);
  for (auto& [kernel, buffers] : kernels) {
    buffers.push_back(scratch);
    sequence->add_step(kernel, buffers);
  }
  Problem last = problem;
  last.prologues = {plain_stage(bytes(partials))};
  std::vector<int> buffers =
      consecutive(problem.first_buffer(problem.prologues.size()), problem.end_of_outputs());
  buffers.insert(buffers.begin(), scratch);
  sequence->add_step(select(last, demands, source), buffers);
  return sequence;
}

}  // namespace

Candidate batch_candidate(GpuBackend& device, std::span<const Problem> batch) {
  const auto prepare = [&device, batch](const Problem& /*first*/,
                                        const Demands& demands) -> Prepared {
    return Assembly::of(device, batch, demands,
                        [&](Assembly& assembly) { add_batch(assembly, batch); });
  };
  return {"ferry:multi-tensor", prepare, true};
}

Candidate joint_maximum_candidate(GpuBackend& device, const CandidateSource& source) {
  const auto prepare = [&device, source](const Problem& problem,
                                         const Demands& demands) -> Prepared {
    return joint_maximum(device, problem, demands, source);
  };
  return {"ferry:joint-maximum", prepare, true};
}

}  // namespace ferry::core::gpu
