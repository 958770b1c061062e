#include "compile/scan.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "compile/arena_layout.hpp"
#include "compile/schedule.hpp"

namespace ferry::core {
namespace {

static_assert(Scan::alignment % buffer_alignment == 0);

Schedule body_schedule(Backend& device, const Problem& problem, Demands demands) {
  const Scan& scan = std::get<Scan>(problem.root);
  Graph body = *scan.body;
  // A captured tensor may lie elsewhere in the buffer that it is given as.
  for (size_t input = scan.carried + scan.scanned; input < problem.prologues.size(); ++input)
    body.node(body.sources()[input]).result = problem.prologues[input].inputs[0];
  demands.sizes_vary = demands.sizes_vary || (!demands.recurs && !demands.deterministic);
  demands.recurs = true;
  // Weights that were joined would be copied at every run, so they are given no room.
  const Structure structure(body, {}, target_of(device), 0,
                            demands.sizes_vary ? Structure::Sizes::any : Structure::Sizes::traced);
  return {device, structure, structure.groups(), demands};
}

class ScanRunnable final : public Runnable {
 public:
  ScanRunnable(Backend& device, const Problem& problem, const Demands& demands)
      : scan_(std::get<Scan>(problem.root)),
        parts_(scan_.parts()),
        schedule_(body_schedule(device, problem, demands)),
        workspace_bytes_(schedule_.arena_bytes()) {
    for (size_t input = 0; input < scan_.carried + scan_.scanned; ++input)
      inputs_.push_back(problem.prologues[input].inputs[0]);
    for (const Schedule::Product& product : schedule_.products())
      products_.push_back(take_workspace(product.bytes));
    for (size_t state = 0; state < scan_.carried; ++state)
      spare_states_.push_back(take_workspace(inputs_[state].buffer_bytes()));
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    const auto part = [&](size_t number, int64_t step) {
      const Operand& operand = parts_[number];
      const int64_t stride = number < scan_.carried ? 0 : operand.layout.strides[0];
      return buffers.back() + (operand.layout.offset + step * stride) * size_of(operand.dtype);
    };
    std::vector<Buffer> bases(buffers.begin(), buffers.end() - 1);
    const size_t first_result = bases.size();
    bases.resize(first_result + parts_.size());
    for (const int64_t offset : products_) bases.push_back(workspace + offset);
    bases.push_back(workspace);
    schedule_.refresh(std::vector<bool>(products_.size(), true), bases);

    for (int64_t left = scan_.steps; left > 0; --left) {
      const int64_t step = scan_.reverse ? left - 1 : scan_.steps - left;
      for (size_t input = scan_.carried; input < inputs_.size(); ++input) {
        const Operand& operand = inputs_[input];
        const int64_t position = operand.layout.offset + step * operand.layout.strides[0];
        bases[input] = buffers[input] + position * size_of(operand.dtype);
      }
      // A state goes back and forth between two buffers, and ends in the result.
      for (size_t output = 0; output < parts_.size(); ++output) {
        const bool is_spare = output < scan_.carried && left % 2 == 0;
        bases[first_result + output] =
            is_spare ? workspace + spare_states_[output] : part(output, step);
      }
      schedule_.run(schedule_.steps(), bases);
      std::copy_n(bases.begin() + first_result, scan_.carried, bases.begin());
    }
  }

 private:
  int64_t take_workspace(int64_t bytes) {
    return std::exchange(workspace_bytes_,
                         workspace_bytes_ + round_up(bytes, ArenaLayout::alignment));
  }

  Scan scan_;
  std::vector<Operand> parts_, inputs_;
  Schedule schedule_;
  int64_t workspace_bytes_;
  std::vector<int64_t> products_, spare_states_;  ///< Places in the workspace.
};

}  // namespace

Candidate scan_candidate(Backend& device) {
  const auto prepare = [&device](const Problem& problem, const Demands& demands) -> Prepared {
    return std::make_shared<ScanRunnable>(device, problem, demands);
  };
  return {"ferry:scan", prepare, true};
}

}  // namespace ferry::core
