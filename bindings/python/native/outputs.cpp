#include "outputs.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "calling.hpp"
#include "protocols.hpp"

namespace ferry::python {
namespace {

using Shared = std::shared_ptr<DLManagedTensorVersioned>;

struct Output {
  PyObject base;
  Shared tensor;
};

PyTypeObject* output_type = nullptr;

Shared& tensor_of(PyObject* self) { return reinterpret_cast<Output*>(self)->tensor; }

/// Its last user may be on any thread, with the GIL or without.
Shared shared(DLManagedTensorVersioned* tensor, PyObject* stream_owner) {
  PyObject* kept = stream_owner != Py_None ? Py_NewRef(stream_owner) : nullptr;
  const auto free = [kept](DLManagedTensorVersioned* done) {
    done->deleter(done);
    if (kept == nullptr || Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(kept);
    PyGILState_Release(state);
  };
  return {tensor, free};
}

/// One consumer's share of a tensor.
template <class Managed>
struct Loan {
  Managed managed;
  Shared tensor;
};

template <class Managed>
Object dlpack_capsule(const Shared& tensor) {
  auto loan = std::make_unique<Loan<Managed>>(Loan<Managed>{{}, tensor});
  Managed& managed = loan->managed;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) managed = *tensor;
  managed.dl_tensor = tensor->dl_tensor;
  managed.manager_ctx = loan.get();
  managed.deleter = [](Managed* self) { delete static_cast<Loan<Managed>*>(self->manager_ctx); };
  Object capsule = owned(PyCapsule_New(&managed, capsule_name<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, capsule_name<Managed>) == 0) return;
    auto* untaken = static_cast<Managed*>(PyCapsule_GetPointer(self, capsule_name<Managed>));
    untaken->deleter(untaken);
  }));
  std::ignore = loan.release();
  return capsule;
}

PyObject* dlpack_device(PyObject* self, PyObject* /*unused*/) {
  const DLDevice& device = tensor_of(self)->dl_tensor.device;
  return Py_BuildValue("ii", static_cast<int>(device.device_type), device.device_id);
}

/// The values are complete, so any stream may read them at once.
PyObject* dlpack(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    static const char* names[] = {"stream", "max_version", "dl_device", "copy", nullptr};
    PyObject *stream = Py_None, *version = Py_None, *device = Py_None, *copy = Py_None;
    if (PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOO", const_cast<char**>(names),
                                    &stream, &version, &device, &copy) == 0)
      throw Raised();
    const bool is_elsewhere =
        device != Py_None &&
        PyObject_RichCompareBool(device, owned(dlpack_device(self, nullptr)).get(), Py_EQ) != 1;
    if (is_elsewhere || copy == Py_True)
      fail(PyExc_BufferError, "ferry shares an output where it is, and does not copy it.");
    int major = 0, minor = 0;
    if (version != Py_None && PyArg_Parse(version, "(ii)", &major, &minor) == 0) throw Raised();
    return major >= 1 ? dlpack_capsule<DLManagedTensorVersioned>(tensor_of(self))
                      : dlpack_capsule<DLManagedTensor>(tensor_of(self));
  });
}

/// NumPy keeps the object that has this attribute, and so the memory.
PyObject* array_struct(PyObject* self, void* /*unused*/) {
  return guarded([&] {
    const DLTensor& tensor = tensor_of(self)->dl_tensor;
    const auto* kind = std::ranges::find(number_kinds, tensor.dtype.code, &NumberKind::dlpack);
    if (tensor.device.device_type != kDLCPU)
      fail(FERRY_DEVICE_ERROR, "NumPy cannot take an output that is on a GPU.");
    if (kind == std::end(number_kinds)) {
      fail(FERRY_SHAPE_ERROR,
           "An output is bf16, which NumPy lacks. Give the inputs as PyTorch tensors.");
    }
    auto array = std::make_unique<ArrayInterface>(ArrayInterface{
        .rank = tensor.ndim,
        .kind = kind->numpy,
        .item_bytes = tensor.dtype.bits / 8,
        .flags = ArrayInterface::aligned | ArrayInterface::not_swapped | ArrayInterface::writeable,
        .shape = tensor.shape,
        .data = tensor.data});
    Object capsule = owned(PyCapsule_New(array.get(), nullptr, [](PyObject* done) {
      delete static_cast<ArrayInterface*>(PyCapsule_GetPointer(done, nullptr));
    }));
    std::ignore = array.release();
    return capsule;
  });
}

void destroy(PyObject* self) {
  std::destroy_at(&tensor_of(self));
  PyObject_Free(self);
  Py_DECREF(output_type);
}

}  // namespace

Outputs::Outputs(size_t count) {
  // The library refuses a null pointer, even to no outputs.
  tensors_.reserve(count + 1);
  tensors_.resize(count);
}

Outputs::~Outputs() {
  for (DLManagedTensorVersioned* tensor : tensors_) {
    if (tensor != nullptr) tensor->deleter(tensor);
  }
}

Object Outputs::given_to_python(PyObject* stream_owner) {
  Object list = owned(PyList_New(std::ssize(tensors_)));
  for (size_t i = 0; i < tensors_.size(); ++i) {
    Shared tensor = shared(std::exchange(tensors_[i], nullptr), stream_owner);
    PyObject* output = owned(PyType_GenericAlloc(output_type, 0)).release();
    std::construct_at(&tensor_of(output), std::move(tensor));
    PyList_SetItem(list.get(), i, output);
  }
  return list;
}

PyObject* make_output_type() {
  static PyMethodDef methods[] = {
      {"__dlpack__", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(dlpack)),
       METH_VARARGS | METH_KEYWORDS},
      {"__dlpack_device__", dlpack_device, METH_NOARGS},
      {}};
  static PyGetSetDef attributes[] = {{"__array_struct__", array_struct}, {}};
  static PyType_Slot slots[] = {{Py_tp_methods, methods},
                                {Py_tp_getset, attributes},
                                {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                {}};
  static PyType_Spec specification = {"ferry._native.Output", sizeof(Output), 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                      slots};
  PyObject* type = owned(PyType_FromSpec(&specification)).release();
  output_type = reinterpret_cast<PyTypeObject*>(type);
  return type;
}

}  // namespace ferry::python
