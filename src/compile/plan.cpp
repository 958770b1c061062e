#include "compile/plan.hpp"

#include "compile/arena.hpp"
#include "compile/dispatch.hpp"
#include "compile/fusion.hpp"
#include "compile/inlining.hpp"
#include "compile/overlap.hpp"

namespace ferry::core {

Plan::Plan(Backend& device, const Graph& graph, const Demands& demands) : device_(device) {
  for (const int source : graph.sources()) source_places_.emplace(source, source_places_.size());
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    output_buffers_.push_back(output_buffer(graph, output));
  }
  const std::vector<Group> groups = with_collectives_early(fuse(graph));
  std::vector<Problem> problems;
  problems.reserve(groups.size());
  for (const Group& group : groups) problems.push_back(group.problem());
  const std::vector<RunnablePtr> runnables = prepare_all(device, problems, demands);
  for (size_t number = 0; number < groups.size(); ++number) {
    Step& step = steps_.emplace_back(Step{runnables[number]});
    for (const Access& read : groups[number].reads()) step.buffers.push_back(read.buffer);
    for (const Access& write : groups[number].writes) step.buffers.push_back(write.buffer);
  }
  lay_out_arena(groups);
}

void Plan::lay_out_arena(const std::vector<Group>& groups) {
  std::unordered_map<int, size_t> last_use;
  for (size_t number = 0; number < steps_.size(); ++number) {
    for (const int buffer : steps_[number].buffers) last_use[buffer] = number;
  }
  for (const int buffer : output_buffers_) last_use[buffer] = steps_.size();

  ArenaLayout layout;
  std::unordered_map<int, int64_t> live_bytes;
  for (size_t number = 0; number < steps_.size(); ++number) {
    Step& step = steps_[number];
    for (const Access& write : groups[number].writes) {
      if (source_places_.contains(write.buffer)) continue;
      live_bytes[write.buffer] = write.operand.buffer_bytes();
      arena_offsets_[write.buffer] = layout.take(write.operand.buffer_bytes());
    }
    step.workspace_offset = layout.take(step.runnable->workspace_bytes());
    layout.give_back(step.workspace_offset, step.runnable->workspace_bytes());
    for (const int buffer : step.buffers) {
      if (last_use[buffer] != number) continue;
      if (const auto live = live_bytes.extract(buffer)) {
        layout.give_back(arena_offsets_[buffer], live.mapped());
      }
    }
  }
  arena_ = device_.pool().allocate(layout.total_bytes());
}

void Plan::capture(const std::vector<Buffer>& sources) {
  std::vector<std::vector<Buffer>> bound;
  for (const Step& step : steps_) {
    std::vector<Buffer>& buffers = bound.emplace_back();
    for (const int buffer : step.buffers) {
      const auto source = source_places_.find(buffer);
      buffers.push_back(source != source_places_.end() ? sources[source->second]
                                                       : arena_buffer(buffer));
    }
  }
  replay_ = device_.capture([this, bound = std::move(bound)] {
    for (size_t number = 0; number < steps_.size(); ++number) {
      steps_[number].runnable->run(bound[number], {arena_.get(), steps_[number].workspace_offset});
    }
  });
  captured_sources_ = sources;
}

void Plan::run(const std::vector<Buffer>& sources) {
  if (steps_.empty()) return;
  if (!replay_ || sources != captured_sources_) capture(sources);
  replay_();
}

}  // namespace ferry::core
