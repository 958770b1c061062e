// Chooses how each of a product's contractions meets the microkernel.

#include "backends/cpu/gemm/products.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "device/selector.hpp"
#include "ir/quantised.hpp"
#include "platform/machine/instructions.hpp"

namespace ferry::core::cpu {
namespace {

Contraction with_roles_swapped(Contraction contraction, Role a, Role b) {
  for (Loop& loop : contraction.loops) {
    if (loop.role == a || loop.role == b) loop.role = loop.role == a ? b : a;
  }
  return contraction;
}

/// The same result, as the product of the transposes in the other order.
Contraction transposed(Contraction contraction) {
  std::swap(contraction.left, contraction.right);
  std::swap(contraction.left_stage, contraction.right_stage);
  return with_roles_swapped(std::move(contraction), Role::row, Role::column);
}

const Operand& left_of(const Problem& problem, const Contraction& contraction) {
  return problem.prologues[contraction.left_stage].inputs[0];
}

/// Is it a batch of single columns, whose left factors are neighbours in memory?
bool is_depthwise(const Problem& problem, const Contraction& contraction) {
  const Operand& left = left_of(problem, contraction);
  const int64_t channels = contraction.size(Role::batch);
  return contraction.size(Role::column) == 1 && channels > 1 &&
         simd::depthwise_microkernel(left.dtype) &&
         MatrixView(contraction, contraction.left, left.layout).contiguous_length(Role::batch) ==
             channels;
}

class ProductKernel final : public Runnable {
 public:
  /// False if it cannot do the epilogue.
  bool add(const Problem& problem, Contraction contraction) {
    if (!Epilogue::is_possible(problem, contraction)) return false;
    const DType dtype = left_of(problem, contraction).dtype;
    const bool depthwise = is_depthwise(problem, contraction);
    if (depthwise) contraction = with_roles_swapped(contraction, Role::batch, Role::column);
    const simd::Microkernel microkernel =
        depthwise ? simd::depthwise_microkernel(dtype).value() : simd::gemm_microkernel(dtype);
    Gemm gemm(problem, contraction, microkernel, depthwise, prepacked_bytes_);
    if (!depthwise && is_floating(dtype)) {
      Contraction flipped = transposed(contraction);
      if (Gemm other(problem, flipped, microkernel, false, prepacked_bytes_);
          other.cycles() < gemm.cycles()) {
        gemm = std::move(other);
        contraction = std::move(flipped);
      }
    }
    prepacked_bytes_ += gemm.right().prepacked_bytes();
    Epilogue epilogue(problem, contraction, gemm.right().panels());
    parts_.emplace_back(std::move(gemm), std::move(epilogue));
    return true;
  }

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    for (const auto& [gemm, epilogue] : parts_) gemm.run(buffers, epilogue);
  }

  int64_t prepacked_bytes() const override { return prepacked_bytes_; }
  std::string prepacked_key() const override {
    std::string key = "ferry:gemm";
    for (const auto& [gemm, epilogue] : parts_) key += gemm.right().prepacked_key();
    return key;
  }
  void refresh(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    for (const auto& [gemm, epilogue] : parts_) gemm.right().prepack(buffers);
  }

 private:
  std::vector<std::pair<Gemm, Epilogue>> parts_;
  int64_t prepacked_bytes_ = 0;
};

/// Null if it cannot do the prologues or the epilogue.
RunnablePtr fused_kernel(const Problem& problem) {
  if (!std::ranges::all_of(problem.prologues, &Stage::is_plain)) return nullptr;
  if (const auto* composite = std::get_if<Composite>(&problem.root)) {
    return composite->name == BlockwiseProduct::name
               ? blockwise_kernel(problem)
               : fused_kernel(IntegerProduct::as_product(problem));
  }
  const auto kernel = std::make_shared<ProductKernel>();
  for (const Contraction& contraction : contractions_of(problem)) {
    if (!kernel->add(problem, contraction)) return nullptr;
  }
  return kernel;
}

Prepared prepare_product(const Problem& problem, const Demands& demands) {
  if (RunnablePtr kernel = fused_kernel(problem)) return kernel;
  const Candidate root_alone = {
      "", [](const Problem& bare, const Demands&) -> Prepared { return fused_kernel(bare); }};
  return prepare_candidate(root_alone, problem, demands, candidates);
}

}  // namespace

Candidate product_candidate() { return {"ferry:gemm", prepare_product, true}; }

bool suits_own_kernel(const Problem& problem) {
  if (!problem.multiplies() || !problem.prologues[1].is_invariant) return false;
  const auto* convolution = std::get_if<Convolution>(&problem.root);
  // A group of a few channels fills little of a vector.
  constexpr int64_t fewest_channels = 16;
  if (convolution != nullptr && convolution->groups > 1 &&
      convolution->weight[0] / convolution->groups < fewest_channels &&
      !is_depthwise(problem, contractions_of(problem)[0])) {
    return false;
  }
  return problem.prologues[1].expr.dtype() != DType::bf16 || !instruction_sets().amx;
}

}  // namespace ferry::core::cpu
