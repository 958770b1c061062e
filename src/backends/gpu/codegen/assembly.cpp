#include "backends/gpu/codegen/assembly.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/bounded_cache.hpp"
#include "base/format.hpp"
#include "platform/limits/cores.hpp"
#include "platform/threads/threads.hpp"

namespace ferry::core::gpu {
namespace {

// Indices run past the data by up to a grid's worth before their guards stop them.
constexpr int64_t largest_narrow_index = INT32_MAX - (1 << 26);
/// About what a GPU computes in the time that it takes to move one.
constexpr double operations_in_a_byte = 16;

BoundedCache<std::shared_ptr<const GpuProgram>>& built_programs() {
  static auto& built = *new BoundedCache<std::shared_ptr<const GpuProgram>>(512);
  return built;
}

bool uses_f64(const Stage& stage) {
  const auto& code = stage.expr.code;
  return std::any_of(code.begin(), code.end(), [](const Instruction& instruction) {
    return instruction.dtype == DType::f64;
  });
}

}  // namespace

class Assembly::Launch final : public Runnable {
 public:
  Launch(int64_t blocks, double operations, const Kernel& kernel)
      : blocks_(blocks),
        operations_(operations),
        scalars_(kernel.scalar_arguments()),
        maps_(kernel.maps()) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    program->launch_counted(operations_, blocks_, buffers, scalars_, maps_);
  }

  std::shared_ptr<const GpuProgram> program;

 private:
  int64_t blocks_;
  double operations_;
  std::vector<int64_t> scalars_;
  std::vector<TensorMap> maps_;
};

RunnablePtr Assembly::of(GpuBackend& device, std::span<const Problem> problems,
                         const Demands& demands, const std::function<void(Assembly&)>& add) {
  for (int most_threads = device.target().max_block_threads;;) {
    Assembly assembly(device, problems, demands);
    assembly.target_.max_block_threads = most_threads;
    add(assembly);
    assembly.build();
    const std::optional<int> limit = assembly.lower_thread_limit();
    if (!limit) return assembly.finish();
    if (*limit < 1) throw DeviceError("the driver allows it no threads");
    most_threads = *limit;
  }
}

Assembly::Assembly(GpuBackend& device, std::span<const Problem> problems, const Demands& demands)
    : device_(device),
      recurs_(demands.recurs),
      specialises_(demands.recurs && !demands.sizes_vary),
      is_deterministic_(demands.deterministic) {
  for (const Problem& problem : problems) take_in(problem);
}

void Assembly::take_in(const Problem& problem) {
  own_buffers_ += static_cast<int>(problem.operands().size());
  if (!target().has_f64 &&
      (uses_f64(problem.epilogue) ||
       std::any_of(problem.prologues.begin(), problem.prologues.end(), uses_f64))) {
    throw DeviceError(
        fmt::format("{} has no f64 arithmetic. Use f32, or the CPU.", device_.name()));
  }
  largest_index_ = std::max(largest_index_, problem.epilogue.shape.elements());
  for (const Stage& prologue : problem.prologues) {
    largest_index_ = std::max(largest_index_, prologue.shape.elements());
  }
  for (const Operand& operand : problem.operands()) {
    largest_index_ = std::max(largest_index_, buffer_extent(operand.layout));
    operations_ += operations_in_a_byte * static_cast<double>(operand.distinct_bytes());
  }
  operations_ += operations_of(problem);
}

int Assembly::block_threads() const {
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::min(256, target().max_block_threads))));
}

Region Assembly::scratch(int64_t bytes) {
  scratch_bytes_.push_back(bytes);
  largest_index_ = std::max(largest_index_, bytes);
  return {buffers() - 1};
}

void Assembly::enlarge(Region scratch, int64_t bytes) {
  scratch_bytes_[scratch.buffer - own_buffers_] = bytes;
}

void Assembly::add_kernel(const char* name, int64_t blocks, int threads,
                          const std::function<void()>& body) {
  if (blocks > INT32_MAX) throw DeviceError(fmt::format("it needs {} blocks", blocks));

  Kernel kernel(target(), {name, threads, buffers(), specialises_,
                           largest_index_ > largest_narrow_index ? Type::i64 : Type::i32,
                           recurs_ && target().has_dependent_launch});
  body();
  if (threads > target().max_block_threads || kernel.shared_bytes() > target().shared_bytes) {
    throw DeviceError(fmt::format("it needs {} threads and {} of shared memory", threads,
                                  format_bytes(kernel.shared_bytes())));
  }
  const auto launch = std::make_shared<Launch>(blocks, operations_, kernel);
  steps_.push_back({launch, buffers(), threads});
  std::string key = kernel.key(Key().add(static_cast<void*>(&device_)));
  launch->program = built_programs().find(key);
  if (launch->program) return;
  if (const auto same = std::ranges::find(unbuilt_, key, &Unbuilt::key); same != unbuilt_.end())
    return same->launches.push_back(launch.get());
  unbuilt_.push_back({std::move(key), kernel.source(), {launch.get()}});
}

void Assembly::add_kernel_over(const char* name, int64_t items,
                               const std::function<void(Value)>& body) {
  const int threads = block_threads();
  add_kernel(name, ceil_div(items, threads), threads, [&] {
    const Value item = block_index_from_end() * threads + thread_index();
    when(item < size(items), [&] { body(item); });
  });
}

// Side by side, or a problem of several large kernels would keep a whole plan waiting.
void Assembly::build() {
  if (unbuilt_.empty()) return;
  for_each_on_threads(unbuilt_.size(), usable_cores(), [&](size_t number) {
    const Unbuilt& kernel = unbuilt_[number];
    const std::shared_ptr<const GpuProgram> program = device_.build(kernel.source);
    built_programs().insert(kernel.key, program);
    for (Launch* launch : kernel.launches) launch->program = program;
  });
}

std::optional<int> Assembly::lower_thread_limit() const {
  std::optional<int> limit;
  for (const Step& step : steps_) {
    const int allowed = step.launch->program->max_block_threads();
    if (allowed < step.threads) limit = std::min(allowed, limit.value_or(allowed));
  }
  return limit;
}

RunnablePtr Assembly::finish() const {
  if (steps_.size() == 1 && scratch_bytes_.empty()) return steps_[0].launch;
  const auto sequence = std::make_shared<Sequence>(own_buffers_);
  for (const int64_t bytes : scratch_bytes_) sequence->add_temporary(bytes);
  for (const Step& step : steps_) sequence->add_step(step.launch, consecutive(0, step.buffers));
  return sequence;
}

Candidate kernel_candidate(GpuBackend& device, const std::string& name, const AddKernels& add) {
  const auto prepare = [&device, add](const Problem& problem, const Demands& demands) -> Prepared {
    return Assembly::of(device, {&problem, 1}, demands,
                        [&](Assembly& assembly) { add(assembly, problem); });
  };
  return {"ferry:" + name, prepare, true};
}

}  // namespace ferry::core::gpu
