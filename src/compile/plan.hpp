#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "compile/passes/group.hpp"
#include "device/candidate.hpp"
#include "ir/graph.hpp"

namespace ferry::core {

/// A graph as a flat list of kernels over one arena. One call at a time.
class Plan {
 public:
  Plan(Backend& device, const Graph& graph, const Demands& demands);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Queues the work, on one buffer for each of the graph's sources. It is captured anew whenever
  /// they differ from those of the call before. What depends on no argument and no overwritten
  /// source is computed again only when `invariant_changes`, which counts the changes to the other
  /// sources, has moved.
  void run(const std::vector<Buffer>& sources, uint64_t invariant_changes);

  /// Where an output that overwrites no source lies, until the next run.
  Buffer output(size_t number) const { return arena_buffer(output_buffers_[number]); }

 private:
  struct Step {
    std::vector<Problem> problems;
    RunnablePtr runnable;
    std::vector<Binding> bindings;
    int64_t workspace_offset = 0, prepacked_offset = 0;

    bool is_collective() const { return std::holds_alternative<Collective>(problems[0].root); }
  };

  void lay_out_arena(const std::vector<Group>& groups);
  Buffer arena_buffer(int buffer) const { return {arena_.get(), arena_offsets_.at(buffer)}; }
  std::vector<Buffer> bound(const Step& step, const std::vector<Buffer>& sources) const;
  Buffer workspace_of(const Step& step) const { return {arena_.get(), step.workspace_offset}; }
  void capture(const std::vector<Buffer>& sources);

  Backend& device_;
  std::vector<Step> steps_;
  size_t invariant_steps_ = 0;  ///< They come first.
  std::unordered_map<int, size_t> source_places_;
  std::vector<int> output_buffers_;
  std::unordered_map<int, int64_t> arena_offsets_;
  Memory arena_;
  std::optional<std::vector<Buffer>> captured_sources_;
  std::function<void()> refresh_;
  /// A graph for each run of kernels, and between them the collectives, which cannot be captured.
  std::vector<std::function<void()>> replay_;
  std::optional<uint64_t> refreshed_at_;
};

}  // namespace ferry::core
