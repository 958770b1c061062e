#pragma once

#include "base/dlpack.hpp"
#include "objects.hpp"

namespace ferry::python {

/// Room for a call's results. It frees those that are not given to Python.
class Outputs {
 public:
  explicit Outputs(size_t count);
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs();

  DLManagedTensorVersioned** places() { return tensors_.data(); }
  /// A list of `Output`s, whose memory any library can take by DLPack, and NumPy by its own
  /// interface. `stream_owner` is kept until that memory is freed, which uses the stream.
  Object given_to_python(PyObject* stream_owner);

 private:
  std::vector<DLManagedTensorVersioned*> tensors_;
};

/// Makes the class `Output`, once.
PyObject* make_output_type();

}  // namespace ferry::python
