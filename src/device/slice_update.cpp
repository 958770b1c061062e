#include "device/slice_update.hpp"

namespace ferry::core {
namespace {

class CopyThenWrite final : public Runnable {
 public:
  CopyThenWrite(Backend& device, int64_t bytes, RunnablePtr writer)
      : device_(device), bytes_(bytes), writer_(std::move(writer)) {}

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    if (buffers.front() != buffers.back()) device_.copy(buffers.back(), buffers.front(), bytes_);
    writer_->run(buffers, workspace);
  }

 private:
  Backend& device_;
  int64_t bytes_;
  RunnablePtr writer_;
};

class HostWriter final : public Runnable {
 public:
  HostWriter(const Problem& problem, const Demands& demands, const CandidateSource& source)
      : start_offset_(problem.prologues[2].inputs[0].layout.offset) {
    const int axis = std::get<SliceUpdate>(problem.root).axis;
    const Stage& values = problem.prologues[1];
    Operand window = problem.outputs[0];
    last_start_ = window.shape()[axis] - values.shape[axis];
    stride_bytes_ = window.layout.strides[axis] * size_of(window.dtype);
    window.layout = *viewed_layout(Slice{axis, 0, values.shape[axis], 1}, window.layout);
    copy_ = select({.epilogue = values, .outputs = {window}}, demands, source);
  }

  /// The buffers are the base's, those of the values, the start's and the result's.
  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    const auto* starts = static_cast<const int64_t*>(buffers[buffers.size() - 2].address());
    const int64_t start = starts[start_offset_];
    if (start < 0 || start > last_start_) return;
    std::vector<Buffer> own(buffers.begin() + 1, buffers.end() - 2);
    own.push_back(buffers.back() + start * stride_bytes_);
    copy_->run(own, workspace);
  }

 private:
  int64_t start_offset_, last_start_ = 0, stride_bytes_ = 0;
  RunnablePtr copy_;
};

}  // namespace

Candidate slice_update_candidate(Backend& device, const Candidate& writer) {
  const auto prepare = [&device, writer](const Problem& problem,
                                         const Demands& demands) -> Prepared {
    Prepared prepared = writer.prepare(problem, demands);
    if (std::holds_alternative<Refusal>(prepared)) return prepared;
    return std::make_shared<CopyThenWrite>(device, problem.outputs[0].buffer_bytes(),
                                           std::get<RunnablePtr>(prepared));
  };
  return {writer.name, prepare, true};
}

Candidate slice_writer_on_host(const CandidateSource& source) {
  const auto prepare = [source](const Problem& problem, const Demands& demands) -> Prepared {
    return std::make_shared<HostWriter>(problem, demands, source);
  };
  return {"ferry:slice-update", prepare, true};
}

}  // namespace ferry::core
