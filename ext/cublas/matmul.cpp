#include "matmul.hpp"

#include <climits>
#include <map>
#include <numeric>

#include "base/format.hpp"

namespace ferry::core::cublas {
namespace {

constexpr uint64_t largest_workspace = 32 << 20;

/// A batch of matrices as cuBLAS sees it: stored by columns, and perhaps transposed before use.
struct Matrices {
  int buffer;
  int64_t rows, columns, leading;
  bool transposed;
  int64_t count, batch_stride;
  uint32_t alignment;  ///< Of every column, in bytes.
};

/// The operand's last two axes, the other way round if `flipped`.
std::optional<Matrices> matrices_of(const std::vector<Operand>& operands, int buffer,
                                    bool flipped) {
  const Layout& layout = operands[buffer].layout;
  const int batch_rank = layout.rank() - 2;
  const Layout batch{subshape(layout.shape, 0, batch_rank),
                     subshape(layout.strides, 0, batch_rank)};
  const int64_t count = batch.shape.elements();
  const std::optional<Layout> merged = reshaped_layout(batch, {count});
  if (!merged || merged->strides[0] < 0 || count > INT_MAX) return {};

  for (const bool transposed : {false, true}) {
    const int inner = batch_rank + (flipped != transposed ? 1 : 0);
    const int outer = batch_rank + (flipped != transposed ? 0 : 1);
    const int64_t rows = layout.shape[inner];
    const int64_t columns = layout.shape[outer];
    const int64_t leading = columns > 1 ? layout.strides[outer] : rows;
    if ((rows > 1 && layout.strides[inner] != 1) || leading < rows) continue;
    if (std::max(leading, columns) > INT_MAX) return {};
    const int64_t step = std::gcd(layout.offset, std::gcd(leading, merged->strides[0]));
    const auto alignment = std::gcd(buffer_alignment, step * size_of(operands[buffer].dtype));
    return Matrices{buffer,
                    rows,
                    columns,
                    leading,
                    transposed,
                    count,
                    merged->strides[0],
                    static_cast<uint32_t>(alignment)};
  }
  return {};
}

struct Arrangement {
  Matrices left, right, result;
};

/// The result cannot be transposed, so one that is stored by rows is made as (B' A')'.
std::optional<Arrangement> arrangement_of(const std::vector<Operand>& operands) {
  for (const bool flipped : {true, false}) {
    const auto left = matrices_of(operands, flipped ? 1 : 0, flipped);
    const auto right = matrices_of(operands, flipped ? 0 : 1, flipped);
    const auto result = matrices_of(operands, 2, flipped);
    if (!left || !right || !result || result->transposed) continue;
    const bool interleaves =
        result->count > 1 &&
        result->batch_stride < result->leading * (result->columns - 1) + result->rows;
    if (!interleaves) return Arrangement{*left, *right, *result};
  }
  return {};
}

/// Never destroyed, since other static objects may use ferry from their destructors.
const auto& data_types = *new std::map<DType, int>{{DType::f64, CUDA_R_64F},
                                                   {DType::f32, CUDA_R_32F},
                                                   {DType::f16, CUDA_R_16F},
                                                   {DType::bf16, CUDA_R_16BF}};

using Descriptor = std::shared_ptr<void>;

template <class Value>
void set(const SetAttribute& setter, const Descriptor& descriptor, int attribute, Value value) {
  setter(descriptor.get(), attribute, &value, sizeof value);
}

class Multiply final : public Runnable {
 public:
  Multiply(Library& library, CudaBackend& device, std::vector<Operand> operands,
           const Arrangement& arrangement, bool allow_tf32)
      : library_(library),
        api_(library.api),
        device_(device),
        operands_(std::move(operands)),
        dtype_(operands_[0].dtype),
        arrangement_(arrangement) {
    const CudaBackend::Scope scope(device);
    const int math = dtype_ == DType::f64                 ? CUBLAS_COMPUTE_64F
                     : dtype_ == DType::f32 && allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F;
    Handle product = nullptr;
    api_.create_product(&product, math, data_types.at(compute_type(dtype_)));
    product_ = device.own(product, api_.destroy_product);
    set(api_.set_product, product_, CUBLASLT_MATMUL_DESC_TRANSA,
        arrangement.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(api_.set_product, product_, CUBLASLT_MATMUL_DESC_TRANSB,
        arrangement.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    left_ = describe(arrangement.left);
    right_ = describe(arrangement.right);
    result_ = describe(arrangement.result);
  }

  /// Settles on an entry of the heuristic's list. Otherwise it says why not.
  std::optional<Refusal> choose(int rank) {
    Offer offers[offers_tried] = {};
    int count = 0;
    library_.handles.use(device_, [&](Handle handle, Handle /*stream*/) {
      api_.list(handle, product_.get(), left_.get(), right_.get(), result_.get(), result_.get(),
                preference().get(), offers_tried, offers, &count);
    });
    if (rank >= count) return Refusal{fmt::format("its list has only {} entries", count)};
    offer_ = offers[rank];
    if (offer_.status != 0) return Refusal{explain(offer_.status)};
    return {};
  }

  int64_t workspace_bytes() const override {
    return static_cast<int64_t>(offer_.workspace) + workspace_alignment;
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    const auto at = [&](const Matrices& matrices) {
      return address_of(operands_[matrices.buffer], buffers[matrices.buffer]);
    };
    void* result = at(arrangement_.result);
    library_.handles.use(device_, [&](Handle handle, Handle stream) {
      api_.run(handle, product_.get(), scale_factor(true, dtype_), at(arrangement_.left),
               left_.get(), at(arrangement_.right), right_.get(), scale_factor(false, dtype_),
               result, result_.get(), result, result_.get(), offer_.algorithm,
               aligned_workspace(workspace), offer_.workspace, stream);
    });
  }

 private:
  Descriptor describe(const Matrices& matrices) {
    Handle layout = nullptr;
    api_.create_layout(&layout, data_types.at(operands_[matrices.buffer].dtype), matrices.rows,
                       matrices.columns, matrices.leading);
    Descriptor owner = device_.own(layout, api_.destroy_layout);
    set<int32_t>(api_.set_layout, owner, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrices.count);
    set(api_.set_layout, owner, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
    return owner;
  }

  Descriptor preference() {
    Handle preference = nullptr;
    api_.create_preference(&preference);
    Descriptor owner = device_.own(preference, api_.destroy_preference);
    const auto prefer = [&](int attribute, auto value) {
      set(api_.set_preference, owner, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, largest_workspace);
    // The other ways to split a sum round its parts to the result's dtype, or add them in any
    // order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, arrangement_.left.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, arrangement_.right.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, arrangement_.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, arrangement_.result.alignment);
    return owner;
  }

  Library& library_;
  const Api& api_;
  CudaBackend& device_;
  std::vector<Operand> operands_;
  DType dtype_;
  Arrangement arrangement_;
  Descriptor product_, left_, right_, result_;
  Offer offer_ = {};
};

}  // namespace

Library::Library(const SharedLibrary& loaded)
    : api{loaded}, handles([this] {
        Handle handle = nullptr;
        api.create(&handle);
        return handle;
      }) {}

Prepared prepare_matmul(const std::function<Library&()>& library, CudaBackend& device,
                        const Problem& problem, const Demands& demands, int rank) {
  const std::vector<Operand> operands = problem.operands();
  for (const Operand& operand : operands) {
    if (!data_types.contains(operand.dtype)) {
      return Refusal{"it has no kernels for " + to_string(operand.dtype)};
    }
  }
  const std::optional<Arrangement> arrangement = arrangement_of(operands);
  if (!arrangement) {
    return Refusal{fmt::format(
        "the strides {}, {} and {} are not those of evenly spaced matrices with 32-bit sizes",
        operands[0].layout.strides, operands[1].layout.strides, operands[2].layout.strides)};
  }
  const auto multiply =
      std::make_shared<Multiply>(library(), device, operands, *arrangement, demands.allow_tf32);
  if (const auto refusal = multiply->choose(rank)) return *refusal;
  return multiply;
}

}  // namespace ferry::core::cublas
