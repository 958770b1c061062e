#include "convolution.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "epilogue.hpp"
#include "geometry.hpp"
#include "reference/scalar.hpp"

namespace ferry::core::cudnn {
namespace {

constexpr Algorithm forward_algorithms[] = {
    {"implicit_precomp_gemm", 1},   {"implicit_gemm", 0},    {"gemm", 2},     {"winograd", 6, true},
    {"winograd_nonfused", 7, true}, {"fft_tiling", 5, true}, {"fft", 4, true}};
constexpr Algorithm data_gradient_algorithms[] = {
    {"algo_1", 1},           {"algo_0", 0},   {"winograd", 4, true}, {"winograd_nonfused", 5, true},
    {"fft_tiling", 3, true}, {"fft", 2, true}};
constexpr Algorithm weight_gradient_algorithms[] = {
    {"algo_1", 1},           {"algo_0", 0},   {"algo_3", 3}, {"winograd_nonfused", 5, true},
    {"fft_tiling", 6, true}, {"fft", 2, true}};

/// Never destroyed, since other static objects may use ferry from their destructors.
const auto& data_types = *new std::map<DType, int>{{DType::f64, CUDNN_DATA_DOUBLE},
                                                   {DType::f32, CUDNN_DATA_FLOAT},
                                                   {DType::f16, CUDNN_DATA_HALF},
                                                   {DType::bf16, CUDNN_DATA_BFLOAT16}};

using Descriptor = std::shared_ptr<void>;

class Convolve final : public Runnable {
 public:
  Convolve(Library& library, CudaBackend& device, const Problem& problem, const Geometry& geometry)
      : library_(library),
        api_(library.api),
        device_(device),
        operands_(problem.operands()),
        dtype_(problem.outputs[0].dtype),
        epilogue_(epilogue_of(problem)) {
    const CudaBackend::Scope scope(device);
    const Direction direction = std::get<Convolution>(problem.root).direction;
    direction_ = static_cast<int>(direction);
    const Descriptor input = tensor(geometry.input.sizes, geometry.input.strides);
    const Descriptor output = tensor(geometry.output.sizes, geometry.output.strides);
    const Descriptor weight = make(api_.create_filter, api_.destroy_filter);
    api_.set_filter(weight.get(), data_types.at(dtype_),
                    geometry.weight.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                    std::ssize(geometry.weight.sizes), geometry.weight.sizes.data());
    switch (direction) {
      case Direction::forward: left_ = {input, 0}, right_ = {weight, 1}, result_ = output; break;
      case Direction::data_gradient:
        left_ = {weight, 1}, right_ = {output, 0}, result_ = input;
        break;
      case Direction::weight_gradient: left_ = {input, 0}, right_ = {output, 1}, result_ = weight;
    }

    convolution_ = make(api_.create_convolution, api_.destroy_convolution);
    api_.set_convolution(convolution_.get(), std::ssize(geometry.pad), geometry.pad.data(),
                         geometry.stride.data(), geometry.dilation.data(), CUDNN_CROSS_CORRELATION,
                         data_types.at(compute_type(dtype_)));
    api_.set_groups(convolution_.get(), geometry.groups);
    if (epilogue_) describe_epilogue(geometry.output);
  }

  /// Settles on the algorithm if cuDNN's list offers it. Otherwise it says why not.
  std::optional<Refusal> choose(int algorithm, const Demands& demands) {
    // The default lets cuDNN 8 and 9 use TF32.
    const bool forbids_tf32 = dtype_ == DType::f32 && !demands.allow_tf32 && library_.major >= 8;
    const bool wants_tensor_cores = is_half(dtype_);
    std::optional<Refusal> refusal = Refusal{"its list does not offer this algorithm"};
    library_.handles.use(device_, [&](Handle handle, Handle /*stream*/) {
      api_.set_math(convolution_.get(), forbids_tf32         ? CUDNN_FMA_MATH
                                        : wants_tensor_cores ? CUDNN_TENSOR_OP_MATH
                                                             : CUDNN_DEFAULT_MATH);
      Offer offers[32] = {};
      int count = 0;
      api_.list[direction_](handle, left_.descriptor.get(), right_.descriptor.get(),
                            convolution_.get(), result_.get(), std::size(offers), &count, offers);
      for (const Offer& offer : std::span(offers, std::clamp<int>(count, 0, std::size(offers)))) {
        if (offer.algorithm != algorithm) continue;
        if (offer.status != 0) {
          refusal = {explain(offer.status)};
        } else if (demands.deterministic && offer.determinism != CUDNN_DETERMINISTIC) {
          refusal = {"it is not deterministic"};
        } else {
          // For f32 an offer's own math may mean TF32, or even f16.
          if (wants_tensor_cores) api_.set_math(convolution_.get(), offer.math);
          api_.workspace[direction_](handle, left_.descriptor.get(), right_.descriptor.get(),
                                     convolution_.get(), result_.get(), algorithm, &workspace_);
          algorithm_ = algorithm;
          refusal.reset();
          return;
        }
      }
    });
    return refusal;
  }

  /// The fused call has no list of its own, and whether its relu keeps NaN depends on the kernel
  /// that it picks. So it is run once with a NaN for each bias, which must reach the output.
  bool fused_call_keeps_nan() const {
    std::vector<Memory> memory;
    std::vector<Buffer> buffers;
    for (const Operand& operand : operands_) {
      memory.push_back(device_.pool().allocate(operand.buffer_bytes()));
      buffers.push_back({memory.back().get()});
    }
    const int bias = first_epilogue_input + epilogue_->bias;
    const std::string all_nan(operands_[bias].buffer_bytes(), '\xff');
    device_.upload(buffers[bias], all_nan.data(), std::ssize(all_nan));
    const Buffer last = buffers.back() + (operands_.back().buffer_bytes() - size_of(dtype_));
    double element = 0;
    device_.upload(last, &element, size_of(dtype_));

    const Memory workspace = device_.pool().allocate(workspace_bytes());
    run(buffers, {workspace.get()});
    device_.download(&element, last, size_of(dtype_));
    return std::isnan(reference::read_number(&element, dtype_, 0).real);
  }

  int64_t workspace_bytes() const override {
    return static_cast<int64_t>(workspace_) + workspace_alignment;
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    const auto at = [&](size_t buffer) { return address_of(operands_[buffer], buffers[buffer]); };
    void* result = at(operands_.size() - 1);
    const void* one = scale_factor(true, dtype_);
    bool was_tried = false;
    library_.handles.use(device_, [&](Handle handle, Handle stream) {
      api_.set_stream(handle, stream);
      if (!epilogue_) {
        return api_.run[direction_](handle, one, left_.descriptor.get(), at(left_.buffer),
                                    right_.descriptor.get(), at(right_.buffer), convolution_.get(),
                                    algorithm_, aligned_workspace(workspace), workspace_,
                                    scale_factor(false, dtype_), result_.get(), result);
      }
      const bool has_residual = epilogue_->residual >= 0;
      void* residual = has_residual ? at(first_epilogue_input + epilogue_->residual) : result;
      // A call that ran out of memory is made again, and may have overwritten its own input.
      if (std::exchange(was_tried, true) && has_residual && residual == result) {
        throw OutOfMemoryError("cuDNN had no room for a convolution in place");
      }
      api_.run_fused(
          handle, one, left_.descriptor.get(), at(left_.buffer), right_.descriptor.get(),
          at(right_.buffer), convolution_.get(), algorithm_, aligned_workspace(workspace),
          workspace_, scale_factor(has_residual, dtype_), result_.get(), residual, bias_.get(),
          at(first_epilogue_input + epilogue_->bias), activation_.get(), result_.get(), result);
    });
  }

 private:
  static constexpr int first_epilogue_input = 2;

  struct Argument {
    Descriptor descriptor;
    int buffer = 0;
  };

  Descriptor make(const Call<Handle*>& create, const Call<Handle>& destroy) {
    Handle descriptor = nullptr;
    create(&descriptor);
    return device_.own(descriptor, destroy);
  }

  Descriptor tensor(const std::vector<int>& sizes, const std::vector<int>& strides) {
    Descriptor descriptor = make(api_.create_tensor, api_.destroy_tensor);
    api_.set_tensor(descriptor.get(), data_types.at(dtype_), std::ssize(sizes), sizes.data(),
                    strides.data());
    return descriptor;
  }

  void describe_epilogue(const TensorGeometry& output) {
    const int channels = output.sizes[1];
    std::vector<int> sizes(output.sizes.size(), 1);
    std::vector<int> strides(sizes.size(), output.channels_last ? channels : 1);
    sizes[1] = strides[0] = channels;
    strides[1] = 1;
    bias_ = tensor(sizes, strides);
    activation_ = make(api_.create_activation, api_.destroy_activation);
    api_.set_activation(activation_.get(),
                        epilogue_->has_relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
                        CUDNN_PROPAGATE_NAN, 0);
  }

  Library& library_;
  const Api& api_;
  CudaBackend& device_;
  std::vector<Operand> operands_;
  DType dtype_;
  std::optional<Epilogue> epilogue_;
  int direction_ = 0, algorithm_ = 0;
  size_t workspace_ = 0;
  Argument left_, right_;
  Descriptor convolution_, result_, bias_, activation_;
};

}  // namespace

Library::Library(const SharedLibrary& loaded, int major_version)
    : api{loaded}, major(major_version), handles([this] {
        Handle handle = nullptr;
        api.create(&handle);
        return handle;
      }) {}

std::span<const Algorithm> algorithms_for(Direction direction) {
  if (direction == Direction::forward) return forward_algorithms;
  if (direction == Direction::data_gradient) return data_gradient_algorithms;
  return weight_gradient_algorithms;
}

Algorithm fused_algorithm() { return forward_algorithms[0]; }

Prepared prepare_convolution(const std::function<Library&()>& library, CudaBackend& device,
                             const Problem& problem, const Demands& demands, Algorithm algorithm) {
  const DType dtype = problem.outputs[0].dtype;
  if (!problem.is_bare() && !epilogue_of(problem)) return Refusal{"it cannot fuse this"};
  for (const Operand& operand : problem.operands()) {
    if (!data_types.contains(operand.dtype)) {
      return Refusal{"it has no kernels for " + to_string(operand.dtype)};
    }
  }
  if (algorithm.transforms && !(dtype == DType::f32 && demands.allow_tf32)) {
    return Refusal{"it rounds its transforms, which only f32 with TF32 allowed may"};
  }
  if (is_half(dtype) && std::string_view(algorithm.name) == "algo_0") {
    return Refusal{"it adds up in the result's memory, where 16 bits lose small terms"};
  }
  const auto geometry = geometry_of(problem);
  if (const auto* refusal = std::get_if<Refusal>(&geometry)) return *refusal;
  if (dtype == DType::bf16 && library().major < 8) return Refusal{"bf16 needs cuDNN 8"};

  const auto convolve =
      std::make_shared<Convolve>(library(), device, problem, std::get<Geometry>(geometry));
  if (const auto refusal = convolve->choose(algorithm.number, demands)) return *refusal;
  if (!problem.is_bare() && !convolve->fused_call_keeps_nan()) {
    return Refusal{"its fused call turns NaN into a number"};
  }
  return convolve;
}

}  // namespace ferry::core::cudnn
