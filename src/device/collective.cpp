#include "device/collective.hpp"

namespace ferry::core {
namespace {

int64_t byte_offset(const Operand& operand) {
  return operand.layout.offset * size_of(operand.dtype);
}

bool is_one_run(const Operand& vector) {
  return vector.layout.strides == row_major_layout(vector.shape()).strides;
}

class Half final : public Runnable {
 public:
  explicit Half(const Problem& problem)
      : half_(std::get<Collective>(problem.root)),
        offset_(byte_offset(half_.finishes ? problem.outputs[0] : problem.prologues[0].inputs[0])) {
    half_.transfer->prepare();
  }

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    if (half_.finishes) {
      half_.transfer->finish(buffers.back() + offset_);
    } else {
      half_.transfer->start(buffers.front() + offset_);
    }
  }

 private:
  Collective half_;
  int64_t offset_;
};

}  // namespace

Candidate collective_candidate(const Problem& problem) {
  const bool is_in_memory =
      problem.prologues[0].is_plain() && is_one_run(problem.prologues[0].inputs[0]);
  const auto prepare = [is_in_memory](const Problem& bare, const Demands&) -> Prepared {
    // Values that were put in the step's workspace would be gone before they had been sent.
    if (!is_in_memory || !is_one_run(bare.outputs[0])) return Refusal{"it needs dense vectors"};
    return std::make_shared<Half>(bare);
  };
  return {"ferry:collective", prepare};
}

}  // namespace ferry::core
