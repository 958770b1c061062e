#pragma once

#include <deque>

#include "base/dlpack.hpp"
#include "objects.hpp"

namespace ferry::python {

/// The tensors in a tuple of capsules: DLPack's of either kind, or NumPy's. They are only borrowed,
/// so each capsule still frees its own, and has to outlive this.
class Inputs {
 public:
  explicit Inputs(PyObject* capsules);

  const std::vector<const DLManagedTensorVersioned*>& tensors() const { return tensors_; }

 private:
  const DLManagedTensorVersioned* tensor_in(PyObject* capsule);
  DLTensor numpy_tensor_in(PyObject* capsule);

  std::vector<const DLManagedTensorVersioned*> tensors_;
  std::deque<DLManagedTensorVersioned> converted_;
  std::deque<std::vector<int64_t>> strides_;
};

}  // namespace ferry::python
