// A cuDNN that computes, on the fake driver. A copy of it stands for each part of an install.
// It offers algorithms 1 and 0, of which 0 is not deterministic. Unless told otherwise, 8 and 9
// round f32 factors to TF32, as the real ones do.
//
// Settings: version, cudart, opens (a library to open in cudnnCreate), fault (abort, hang, exit,
// wrong, wrong_in_3d, refuses, refuses_3d, mismatch, drops_nan).

#include <atomic>
#include <bit>
#include <cmath>
#include <thread>
#include <vector>

#include "fake.hpp"
#include "reference/scalar.hpp"

namespace {

using ferry::DType;
namespace reference = ferry::core::reference;

constexpr size_t workspace_wanted = 1000;

int version() { return fake::number("version", 90100); }
int bad_parameter() { return version() >= 90000 ? 2000 : 3; }
int not_supported() { return version() >= 90000 ? 3002 : 9; }

struct Library {
  void* stream = nullptr;
  std::atomic<int> users = 0;
};

/// Stands for every kind of descriptor.
struct Descriptor {
  DType dtype = DType::f32;
  std::vector<int> sizes, strides;
  std::vector<int> pad, stride, dilation;
  int groups = 1, math = 0, activation = 0;

  int64_t elements() const { return int64_t{sizes[0]} * strides[0]; }
  /// The index along an axis of the element at a position.
  int index(int64_t position, size_t axis) const { return position / strides[axis] % sizes[axis]; }
};

struct Offer {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

enum Direction { forward, data_gradient, weight_gradient };

struct Tensor {
  Descriptor descriptor;
  const void* data;

  double operator[](int64_t at) const {
    return reference::read_number(data, descriptor.dtype, at).real;
  }
};

/// Adds up the products for whichever of the three tensors is the result.
std::vector<double> sums_of(Direction direction, const Descriptor& op, const Tensor& input,
                            const Tensor& weight, const Tensor& output) {
  const Descriptor &x = input.descriptor, &w = weight.descriptor, &y = output.descriptor;
  const bool rounds = x.dtype == DType::f32 && version() >= 8000 && op.math != 3;
  const auto factor = [&](double value) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    return rounds ? std::bit_cast<float>(bits & ~0x1fffU) : value;
  };
  std::vector<double> sums((direction == forward         ? y
                            : direction == data_gradient ? x
                                                         : w)
                               .elements());
  for (int64_t at_y = 0; at_y < y.elements(); ++at_y) {
    const int channel = y.index(at_y, 1);
    const int group = channel / (y.sizes[1] / op.groups);
    for (int64_t at_w = channel * w.strides[0]; at_w < (channel + 1) * w.strides[0]; ++at_w) {
      int64_t at_x =
          y.index(at_y, 0) * x.strides[0] + (group * w.sizes[1] + w.index(at_w, 1)) * x.strides[1];
      bool inside = true;
      for (size_t axis = 2; axis < x.sizes.size(); ++axis) {
        const int place = y.index(at_y, axis) * op.stride[axis - 2] +
                          w.index(at_w, axis) * op.dilation[axis - 2] - op.pad[axis - 2];
        inside = inside && place >= 0 && place < x.sizes[axis];
        at_x += place * x.strides[axis];
      }
      if (!inside) continue;
      if (direction == forward) sums[at_y] += factor(input[at_x]) * factor(weight[at_w]);
      if (direction == data_gradient) sums[at_x] += factor(output[at_y]) * factor(weight[at_w]);
      if (direction == weight_gradient) sums[at_w] += factor(input[at_x]) * factor(output[at_y]);
    }
  }
  return sums;
}

using Finish = std::function<double(double sum, int64_t position)>;

int convolve(Library* library, Direction direction, const Descriptor* op, const Tensor& input,
             const Tensor& weight, const Tensor& output, void* workspace, size_t workspace_bytes,
             const Finish& finish = nullptr) {
  fake::misbehave();
  if (workspace_bytes < workspace_wanted || std::bit_cast<size_t>(workspace) % 256 != 0) {
    return bad_parameter();
  }
  if (library->users++ > 0) fake::die("two threads used one handle at once");
  std::this_thread::yield();
  const int status = fake::enqueue(library->stream, [=, op = *op] {
    std::vector<double> sums = sums_of(direction, op, input, weight, output);
    if (fake::has_fault("wrong") && direction == weight_gradient) sums.back() += 1;
    if (fake::has_fault("wrong_in_3d") && op.pad.size() == 3) sums.back() += 1;
    const Tensor& result = direction == forward         ? output
                           : direction == data_gradient ? input
                                                        : weight;
    for (int64_t at = 0; at < std::ssize(sums); ++at) {
      reference::write_number(const_cast<void*>(result.data), result.descriptor.dtype, at,
                              {finish ? finish(sums[at], at) : sums[at]});
    }
  });
  --library->users;
  return status;
}

int list(const Descriptor* x, const Descriptor* w, const Descriptor* op, const Descriptor* y,
         int* count, Offer* offers) {
  for (size_t axis = 0; axis < op->pad.size(); ++axis) {
    const int span = (w->sizes[axis + 2] - 1) * op->dilation[axis] + 1;
    const int room = x->sizes[axis + 2] + 2 * op->pad[axis] - span;
    if (y->sizes[axis + 2] != room / op->stride[axis] + 1) fake::die("the sizes do not fit");
  }
  const bool refuses =
      fake::has_fault("refuses") || (fake::has_fault("refuses_3d") && op->pad.size() == 3);
  const int status = refuses ? not_supported() : 0;
  offers[0] = {0, status, 0, workspace_wanted, 0, 1};
  offers[1] = {1, status, 0, workspace_wanted, 1, 1};
  offers[2] = {2, not_supported()};
  return *count = 3, 0;
}

int describe(Descriptor* descriptor, int type, int rank, const int* sizes) {
  if (rank < 4 || (type == 9 && version() < 8000)) return bad_parameter();
  descriptor->dtype = type == 0   ? DType::f32
                      : type == 1 ? DType::f64
                      : type == 2 ? DType::f16
                                  : DType::bf16;
  descriptor->sizes.assign(sizes, sizes + rank);
  return 0;
}

int check_version() { return fake::has_fault("mismatch") ? (version() >= 90000 ? 1002 : 14) : 0; }

}  // namespace

using D = Descriptor;

#define VERSION_CHECK(Part) \
  EXPORT int cudnn##Part##VersionCheck() { return check_version(); }
VERSION_CHECK(OpsInfer)
VERSION_CHECK(OpsTrain)
VERSION_CHECK(CnnInfer)
VERSION_CHECK(CnnTrain)
VERSION_CHECK(Graph)
VERSION_CHECK(Ops)
VERSION_CHECK(Cnn)

#define DESCRIPTOR(Kind)                                                          \
  EXPORT int cudnnCreate##Kind##Descriptor(D** made) { return *made = new D, 0; } \
  EXPORT int cudnnDestroy##Kind##Descriptor(D* old) { return delete old, 0; }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)
DESCRIPTOR(Activation)

#define WORKSPACE(Way)                                                              \
  EXPORT int cudnnGetConvolution##Way##WorkspaceSize(Library*, D*, D*, D*, D*, int, \
                                                     size_t* bytes) {               \
    return *bytes = workspace_wanted, 0;                                            \
  }
WORKSPACE(Forward)
WORKSPACE(BackwardData)
WORKSPACE(BackwardFilter)

EXPORT size_t cudnnGetVersion() { return version(); }
EXPORT size_t cudnnGetCudartVersion() { return fake::number("cudart", 12000); }
EXPORT int cudnnCreate(Library** library) {
  if (const std::string part = fake::setting("opens"); !part.empty())
    dlopen(part.c_str(), RTLD_NOW);
  return *library = new Library, 0;
}
EXPORT int cudnnSetStream(Library* library, void* stream) { return library->stream = stream, 0; }

EXPORT int cudnnSetTensorNdDescriptor(D* tensor, int type, int rank, int* sizes, int* strides) {
  tensor->strides.assign(strides, strides + rank);
  return describe(tensor, type, rank, sizes);
}
EXPORT int cudnnSetFilterNdDescriptor(D* filter, int type, int channels_last, int rank,
                                      int* sizes) {
  filter->strides.assign(rank, 1);
  int stride = channels_last != 0 ? sizes[1] : 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis == 1 && channels_last != 0) continue;
    filter->strides[axis] = stride;
    stride *= sizes[axis];
  }
  return describe(filter, type, rank, sizes);
}
EXPORT int cudnnSetConvolutionNdDescriptor(D* op, int rank, int* pad, int* stride, int* dilation,
                                           int mode, int /*type*/) {
  op->pad.assign(pad, pad + rank);
  op->stride.assign(stride, stride + rank);
  op->dilation.assign(dilation, dilation + rank);
  return mode == 1 ? 0 : not_supported();
}
EXPORT int cudnnSetConvolutionGroupCount(D* op, int groups) { return op->groups = groups, 0; }
EXPORT int cudnnSetConvolutionMathType(D* op, int math) {
  op->math = math;
  return math == 3 && version() < 8000 ? bad_parameter() : 0;
}
EXPORT int cudnnSetActivationDescriptor(D* op, int mode, int, double) {
  return op->activation = mode, 0;
}

EXPORT int cudnnGetConvolutionForwardAlgorithm_v7(Library*, D* x, D* w, D* op, D* y, int,
                                                  int* count, Offer* offers) {
  return list(x, w, op, y, count, offers);
}
EXPORT int cudnnGetConvolutionBackwardDataAlgorithm_v7(Library*, D* w, D* y, D* op, D* x, int,
                                                       int* count, Offer* offers) {
  return list(x, w, op, y, count, offers);
}
EXPORT int cudnnGetConvolutionBackwardFilterAlgorithm_v7(Library*, D* x, D* y, D* op, D* w, int,
                                                         int* count, Offer* offers) {
  return list(x, w, op, y, count, offers);
}

EXPORT int cudnnConvolutionForward(Library* library, void*, D* x, void* xs, D* w, void* ws, D* op,
                                   int, void* workspace, size_t bytes, void*, D* y, void* ys) {
  return convolve(library, forward, op, {*x, xs}, {*w, ws}, {*y, ys}, workspace, bytes);
}
EXPORT int cudnnConvolutionBackwardData(Library* library, void*, D* w, void* ws, D* y, void* ys,
                                        D* op, int, void* workspace, size_t bytes, void*, D* x,
                                        void* xs) {
  return convolve(library, data_gradient, op, {*x, xs}, {*w, ws}, {*y, ys}, workspace, bytes);
}
EXPORT int cudnnConvolutionBackwardFilter(Library* library, void*, D* x, void* xs, D* y, void* ys,
                                          D* op, int, void* workspace, size_t bytes, void*, D* w,
                                          void* ws) {
  return convolve(library, weight_gradient, op, {*x, xs}, {*w, ws}, {*y, ys}, workspace, bytes);
}
EXPORT int cudnnConvolutionBiasActivationForward(Library* library, void*, D* x, void* xs, D* w,
                                                 void* ws, D* op, int, void* workspace,
                                                 size_t bytes, const float* z_scale, D* z, void* zs,
                                                 D* b, void* bs, D* activation, D* y, void* ys) {
  const Tensor residual{*z, zs}, bias{*b, bs};
  const bool adds = *z_scale != 0, rectifies = activation->activation == 1;
  const auto finish = [=](double sum, int64_t at) {
    sum += bias[residual.descriptor.index(at, 1)] + (adds ? residual[at] : 0);
    const bool is_cut = sum <= 0 || (std::isnan(sum) && fake::has_fault("drops_nan"));
    return rectifies && is_cut ? 0 : sum;
  };
  return convolve(library, forward, op, {*x, xs}, {*w, ws}, {*y, ys}, workspace, bytes, finish);
}
