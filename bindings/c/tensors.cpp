#include "tensors.hpp"

#include <memory>

#include "device/cuda/cuda_backend.hpp"
#include "ferry/dlpack.hpp"
#include "tensor/apply.hpp"

namespace ferry::c {
namespace {

template <class Managed>
using Owned = std::unique_ptr<Managed, void (*)(Managed*)>;

template <class Managed>
Owned<Managed> owned(Managed* managed) {
  return {managed, managed->deleter};
}

template <class Managed>
Tensor on_loan(const Managed& given, Tensor (*take)(Managed*)) {
  auto loan = std::make_unique<Managed>(given);
  loan->deleter = [](Managed* self) { delete self; };
  Tensor x = take(loan.get());
  std::ignore = loan.release();
  return x;
}

/// A result that is a view of an input or a weight, or is in another order, is copied.
Tensor as_output(const Tensor& y, const Device& device) {
  const bool is_own = y.elements() > 0 && layout_of(y) == core::row_major_layout(y.shape()) &&
                      Internals::is_sole_owner(y);
  return (is_own ? y : copy_in_order(y, core::row_major_order(y.rank()))).to(device);
}

/// An output whose memory ferry reuses only after what the caller had queued when it let go.
class StreamOrdered {
 public:
  StreamOrdered(const Tensor& y, void* stream)
      : shared_(owned(to_dlpack_versioned(y))), device_(y.device()), stream_(stream) {
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<StreamOrdered*>(self->manager_ctx);
    };
    managed.flags = 0;
  }
  StreamOrdered(const StreamOrdered&) = delete;
  StreamOrdered& operator=(const StreamOrdered&) = delete;

  ~StreamOrdered() {
    try {
      follow(device_, stream_);
    } catch (const std::exception&) {
      // Nothing says when the stream will have done with the memory, so it is never reused.
      std::ignore = shared_.release();
    }
  }

 private:
  Owned<DLManagedTensorVersioned> shared_;
  Device device_;
  void* stream_;

 public:
  DLManagedTensorVersioned managed = *shared_;
};

template <class Managed, class Share>
void hand_over_all(std::span<const Tensor> results, const Device& home, Managed** outputs,
                   const Share& share) {
  std::vector<Owned<Managed>> all;
  for (const Tensor& y : results) all.push_back(owned(share(as_output(y, home))));
  for (Owned<Managed>& output : all) *outputs++ = output.release();
}

}  // namespace

Tensor borrowed(const DLManagedTensor& given) {
  // The caller may have given a bare DLTensor.
  return on_loan(DLManagedTensor{given.dl_tensor}, from_dlpack);
}

Tensor borrowed(const DLManagedTensorVersioned& given) {
  // Another major version may have other fields, and is refused by its number alone.
  const bool is_known = given.version.major == core::dlpack_version.major;
  return on_loan(is_known ? given : DLManagedTensorVersioned{given.version}, from_dlpack_versioned);
}

void follow(const Device& device, void* stream) {
  core::Backend& backend = Internals::backend(device);
  if (backend.kind() == core::DeviceKind::cuda)
    static_cast<core::CudaBackend&>(backend).follow(stream);
}

void hand_over(std::span<const Tensor> results, const Device& home, DLManagedTensor** outputs) {
  hand_over_all(results, home, outputs, to_dlpack);
}

void hand_over(std::span<const Tensor> results, const Device& home, void* stream,
               DLManagedTensorVersioned** outputs) {
  hand_over_all(results, home, outputs,
                [&](const Tensor& y) { return &(new StreamOrdered(y, stream))->managed; });
}

}  // namespace ferry::c
