#include "compile/plan.hpp"

#include <algorithm>

#include "compile/arena.hpp"
#include "compile/dispatch.hpp"
#include "compile/passes/fusion.hpp"
#include "compile/passes/horizontal_fusion.hpp"
#include "compile/passes/inlining.hpp"
#include "compile/passes/overlap.hpp"
#include "compile/profile.hpp"

namespace ferry::core {

Plan::Plan(Backend& device, const Graph& graph, const Demands& demands) : device_(device) {
  for (const int source : graph.sources()) source_places_.emplace(source, source_places_.size());
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    output_buffers_.push_back(output_buffer(graph, output));
  }
  std::vector<Group> groups =
      with_collectives_early(fuse(graph, {.is_for_gpu = !device.is_host()}));
  std::stable_partition(groups.begin(), groups.end(),
                        [](const Group& group) { return group.is_invariant; });
  if (!device.is_host()) {
    groups = fused_horizontally(std::move(groups), static_cast<GpuBackend&>(device).target());
  }
  std::vector<std::vector<Problem>> problems;
  problems.reserve(groups.size());
  for (const Group& group : groups) problems.push_back(group.problems());
  const std::vector<RunnablePtr> runnables = prepare_all(device, problems, demands);
  for (size_t number = 0; number < groups.size(); ++number) {
    steps_.push_back({std::move(problems[number]), runnables[number], groups[number].bindings()});
    if (groups[number].is_invariant) ++invariant_steps_;
  }
  lay_out_arena(groups);
}

void Plan::lay_out_arena(const std::vector<Group>& groups) {
  std::unordered_map<int, size_t> last_use;
  std::unordered_map<int, int64_t> bytes;
  for (size_t number = 0; number < steps_.size(); ++number) {
    for (const Binding& binding : steps_[number].bindings) last_use[binding.buffer] = number;
    // A padded buffer is read further than it is written.
    for (const auto& accesses : {groups[number].reads(), groups[number].all_writes()}) {
      for (const auto& [buffer, operand] : accesses)
        bytes[buffer] = std::max(bytes[buffer], operand.buffer_bytes());
    }
  }
  for (const int buffer : output_buffers_) last_use[buffer] = steps_.size();

  ArenaLayout layout;
  for (Step& step : steps_) step.prepacked_offset = layout.take(step.runnable->prepacked_bytes());
  std::unordered_map<int, int64_t> live_bytes;
  for (size_t number = 0; number < steps_.size(); ++number) {
    // What the loop-invariant steps leave behind has to outlast the call.
    if (number == invariant_steps_) live_bytes.clear();
    Step& step = steps_[number];
    for (const Access& write : groups[number].all_writes()) {
      if (source_places_.contains(write.buffer)) continue;
      live_bytes[write.buffer] = bytes[write.buffer];
      arena_offsets_[write.buffer] = layout.take(bytes[write.buffer]);
    }
    step.workspace_offset = layout.take(step.runnable->workspace_bytes());
    layout.give_back(step.workspace_offset, step.runnable->workspace_bytes());
    for (const auto& [buffer, offset] : step.bindings) {
      if (last_use[buffer] != number) continue;
      if (const auto live = live_bytes.extract(buffer)) {
        layout.give_back(arena_offsets_[buffer], live.mapped());
      }
    }
  }
  arena_ = device_.pool().allocate(layout.total_bytes());
}

std::vector<Buffer> Plan::bound(const Step& step, const std::vector<Buffer>& sources) const {
  std::vector<Buffer> buffers;
  for (const auto& [buffer, offset] : step.bindings) {
    const auto source = source_places_.find(buffer);
    buffers.push_back(
        (source != source_places_.end() ? sources[source->second] : arena_buffer(buffer)) + offset);
  }
  if (step.runnable->prepacked_bytes() > 0)
    buffers.push_back({arena_.get(), step.prepacked_offset});
  return buffers;
}

void Plan::capture(const std::vector<Buffer>& sources) {
  captured_sources_.reset();
  std::vector<std::vector<Buffer>> buffers;
  buffers.reserve(steps_.size());
  for (const Step& step : steps_) buffers.push_back(bound(step, sources));
  refresh_ = [this, buffers] {
    for (size_t number = 0; number < steps_.size(); ++number) {
      const Step& step = steps_[number];
      const auto work = number < invariant_steps_ ? &Runnable::run : &Runnable::refresh;
      (*step.runnable.*work)(buffers[number], workspace_of(step));
    }
  };
  if (invariant_steps_ > 0) refresh_ = device_.capture(refresh_);
  replay_.clear();
  for (size_t first = invariant_steps_, end = 0; first < steps_.size(); first = end) {
    const bool is_kernel = !steps_[first].is_collective();
    end = first + 1;
    while (is_kernel && end < steps_.size() && !steps_[end].is_collective()) ++end;
    const std::function<void()> run =
        [this, first, own = std::vector(buffers.begin() + first, buffers.begin() + end)] {
          for (size_t i = 0; i < own.size(); ++i) {
            steps_[first + i].runnable->run(own[i], workspace_of(steps_[first + i]));
          }
        };
    replay_.push_back(is_kernel ? device_.capture(run) : run);
  }
  captured_sources_ = sources;
}

void Plan::run(const std::vector<Buffer>& sources, uint64_t invariant_changes) {
  if (steps_.empty()) return;
  if (sources != captured_sources_) capture(sources);
  if (refreshed_at_ != invariant_changes) refresh_();
  refreshed_at_ = invariant_changes;
  Profile* profile = Profile::current();
  if (profile == nullptr) {
    for (const std::function<void()>& part : replay_) part();
    return;
  }
  for (const Step& step : std::span(steps_).subspan(invariant_steps_)) {
    // Measuring repeats a step as often as this rank's clock suggests, and captures it.
    if (step.is_collective()) {
      step.runnable->run(bound(step, sources), workspace_of(step));
    } else {
      profile->measure(device_, step.problems, *step.runnable, bound(step, sources),
                       workspace_of(step));
    }
  }
}

}  // namespace ferry::core
