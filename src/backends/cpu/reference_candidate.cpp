#include "backends/cpu/cpu.hpp"
#include "reference/reference.hpp"

namespace ferry::core::cpu {
namespace {

class ReferenceRunnable final : public Runnable {
 public:
  explicit ReferenceRunnable(Problem problem) : problem_(std::move(problem)) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    std::vector<void*> addresses;
    for (const Buffer& buffer : buffers) addresses.push_back(buffer.address());
    reference::solve(problem_, addresses);
  }

 private:
  Problem problem_;
};

}  // namespace

Candidate reference_candidate() {
  const auto prepare = [](const Problem& problem, const Demands&) -> Prepared {
    return std::make_shared<ReferenceRunnable>(problem);
  };
  return {"reference", prepare, true};
}

}  // namespace ferry::core::cpu
