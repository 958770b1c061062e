// ferry._native: the functions of ferry.h, one for one. _native.pyi has their signatures.

#include "calling.hpp"
#include "inputs.hpp"
#include "outputs.hpp"

namespace ferry::python {
namespace {

template <class Model>
constexpr const char* model_name = "ferry_model";
template <>
constexpr const char* model_name<ferry_language_model> = "ferry_language_model";

template <class Model>
Model* model_in(PyObject* capsule) {
  void* model = PyCapsule_GetPointer(capsule, model_name<Model>);
  if (model == nullptr) throw Raised();
  return static_cast<Model*>(model);
}

/// `load` sets its argument. Gives a capsule that owns the model, and the model's description.
template <class Model, void (*free)(Model*), auto describe, class Load>
Object loaded(const Load& load) {
  std::unique_ptr<Model, void (*)(Model*)> model(nullptr, free);
  call([&](Unlocked&) {
    Model* fresh = nullptr;
    const ferry_status status = load(&fresh);
    model.reset(fresh);
    return status;
  });
  const char* json = nullptr;
  check(describe(model.get(), &json));
  const Object capsule = owned(PyCapsule_New(model.get(), model_name<Model>, [](PyObject* self) {
    free(static_cast<Model*>(PyCapsule_GetPointer(self, model_name<Model>)));
  }));
  std::ignore = model.release();
  return owned(PyTuple_Pack(2, capsule.get(), text_from(json).get()));
}

/// `function` sets its argument to a text.
template <class Function>
Object text_of(const Function& function) {
  const char* text = nullptr;
  call([&](Unlocked&) { return function(&text); });
  return text_from(text);
}

Object load_model(PyObject* arguments) {
  const char *path = nullptr, *options = nullptr;
  parse(arguments, "ys", &path, &options);
  return loaded<ferry_model, ferry_model_free, ferry_model_describe>(
      [&](ferry_model** model) { return ferry_model_load_with(path, options, model); });
}

Object run(PyObject* arguments) {
  PyObject *capsule = nullptr, *given = nullptr, *lent = nullptr, *wanted = nullptr;
  PyObject* stream_owner = nullptr;
  unsigned long long stream = 0;
  parse(arguments, "OO!O!O!KO", &capsule, &PyTuple_Type, &given, &PyTuple_Type, &lent,
        &PyTuple_Type, &wanted, &stream, &stream_owner);
  const auto* model = model_in<ferry_model>(capsule);
  const auto input_names = texts_in(given), output_names = texts_in(wanted);
  const Inputs inputs(lent);
  if (inputs.tensors().size() != input_names.size())
    fail(PyExc_ValueError, "Each input needs one name.");
  Outputs outputs(output_names.size());
  call([&](Unlocked&) {
    return ferry_model_run_versioned(model, input_names.data(), inputs.tensors().data(),
                                     input_names.size(), output_names.data(), outputs.places(),
                                     output_names.size(), reinterpret_cast<void*>(stream));
  });
  return outputs.given_to_python(stream_owner);
}

Object predict(PyObject* arguments) {
  PyObject *capsule = nullptr, *given = nullptr;
  Py_ssize_t top = 0;
  parse(arguments, "OO!n", &capsule, &PyTuple_Type, &given, &top);
  if (top < 0) fail(PyExc_ValueError, "top is a count of classes, so it is not negative.");
  const auto* model = model_in<ferry_model>(capsule);
  const auto paths = texts_in(given);
  return text_of([&](const char** json) {
    return ferry_model_predict(model, paths.data(), paths.size(), top, json);
  });
}

Object load_language_model(PyObject* arguments) {
  const char *name = nullptr, *options = nullptr;
  parse(arguments, "ys", &name, &options);
  return loaded<ferry_language_model, ferry_language_model_free, ferry_language_model_describe>(
      [&](ferry_language_model** model) {
        return ferry_language_model_load(name, options, model);
      });
}

/// Passes generated text to a Python function, whose result says whether to stop.
struct TextHandler {
  Unlocked& unlocked;
  PyObject* function;

  static int take(size_t /*prompt*/, const char* text, size_t bytes, void* context) {
    const auto& self = *static_cast<TextHandler*>(context);
    bool goes_on = false;
    self.unlocked.with_gil([&] {
      const Object piece = owned(PyUnicode_DecodeUTF8(text, bytes, "replace"));
      const Object stops = owned(PyObject_CallFunctionObjArgs(self.function, piece.get(), nullptr));
      goes_on = stops.get() != Py_True;
    });
    return goes_on ? 0 : 1;
  }
};

Object generate(PyObject* arguments) {
  PyObject *capsule = nullptr, *on_text = nullptr;
  const char *request = nullptr, *result = nullptr;
  parse(arguments, "OsO", &capsule, &request, &on_text);
  const auto* model = model_in<ferry_language_model>(capsule);
  call([&](Unlocked& unlocked) {
    TextHandler handler = {unlocked, on_text};
    return ferry_generate(model, request, on_text != Py_None ? TextHandler::take : nullptr,
                          &handler, &result);
  });
  return text_from(result);
}

Object embed(PyObject* arguments) {
  PyObject *capsule = nullptr, *given = nullptr;
  parse(arguments, "OO!", &capsule, &PyTuple_Type, &given);
  const auto* model = model_in<ferry_language_model>(capsule);
  const auto texts = texts_in(given);
  Outputs outputs(1);
  call([&](Unlocked&) {
    return ferry_embed_versioned(model, texts.data(), texts.size(), outputs.places());
  });
  return outputs.given_to_python(Py_None);
}

Object device_count(PyObject* /*arguments*/) {
  size_t count = 0;
  call([&](Unlocked&) { return ferry_device_count(&count); });
  return owned(PyLong_FromSize_t(count));
}

Object device_name(PyObject* arguments) {
  Py_ssize_t index = 0;
  parse(arguments, "n", &index);
  return text_of([&](const char** name) { return ferry_device_name(index, name); });
}

template <auto get>
Object getter(PyObject* /*arguments*/) {
  return text_of(get);
}

/// `format` is PyArg_ParseTuple's letter for the value.
template <auto set, class Value, char format>
Object setter(PyObject* arguments) {
  Value value = {};
  const char formats[] = {format, '\0'};
  parse(arguments, formats, &value);
  call([&](Unlocked&) { return set(value); });
  return none();
}

Object version(PyObject* /*arguments*/) { return text_from(ferry_version()); }

Object after_fork(PyObject* /*arguments*/) {
  forget_other_threads();
  return none();
}

template <Object (*body)(PyObject*)>
constexpr PyMethodDef function(const char* name) {
  const auto entry = [](PyObject* /*module*/, PyObject* arguments) {
    return after_warnings(guarded([&] { return body(arguments); }));
  };
  return {name, entry, METH_VARARGS};
}

PyMethodDef functions[] = {
    function<load_model>("load_model"),
    function<run>("run"),
    function<predict>("predict"),
    function<load_language_model>("load_language_model"),
    function<generate>("generate"),
    function<embed>("embed"),
    function<device_count>("device_count"),
    function<device_name>("device_name"),
    function<getter<ferry_default_device>>("default_device"),
    function<getter<ferry_doctor_report>>("doctor_report"),
    function<getter<ferry_doctor_report_json>>("doctor_report_json"),
    function<setter<ferry_set_allow_tf32, int, 'p'>>("set_allow_tf32"),
    function<setter<ferry_set_deterministic, int, 'p'>>("set_deterministic"),
    function<setter<ferry_set_find_nan, int, 'p'>>("set_find_nan"),
    function<setter<ferry_set_workspace_limit, long long, 'L'>>("set_workspace_limit"),
    function<setter<ferry_set_threads, int, 'i'>>("set_threads"),
    function<setter<ferry_set_cache_folder, const char*, 'y'>>("set_cache_folder"),
    function<version>("version"),
    function<after_fork>("after_fork"),
    {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ferry._native", nullptr, -1, functions};

Object make_module() {
  Object made = owned(PyModule_Create(&definition));
  if (PyModule_AddObjectRef(made.get(), "Output", make_output_type()) != 0) throw Raised();
  prepare_for_calls();
  return made;
}

}  // namespace
}  // namespace ferry::python

PyMODINIT_FUNC PyInit__native() { return ferry::python::guarded(ferry::python::make_module); }
