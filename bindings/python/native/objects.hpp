#pragma once

// Python's objects and errors, for C++.

#include <Python.h>

#include <memory>
#include <vector>

namespace ferry::python {

/// Thrown once Python's own error has been set.
struct Raised {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

/// Takes a new reference, or the null of a call that has raised.
inline Object owned(PyObject* object) {
  if (object == nullptr) throw Raised();
  return Object(object);
}

inline Object none() { return owned(Py_NewRef(Py_None)); }

[[noreturn]] inline void fail(PyObject* kind, const char* message) {
  PyErr_SetString(kind, message);
  throw Raised();
}

template <class... Places>
void parse(PyObject* arguments, const char* format, Places*... places) {
  if (PyArg_ParseTuple(arguments, format, places...) == 0) throw Raised();
}

/// While it exits, Python before 3.14 ends a daemon thread that wants the GIL by unwinding it,
/// which would abort the process at the first noexcept. Later ones leave it asleep, as this does.
[[noreturn]] void sleep_for_good();

/// The body of a function that Python calls.
template <class Body>
PyObject* guarded(const Body& body) noexcept {
  try {
    return body().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::exception&) {
    // Only containers throw here.
    return PyErr_NoMemory();
  } catch (...) {
    sleep_for_good();
  }
}

/// A message may quote a file's name, which need not be UTF-8.
Object text_from(const char* text);

/// Of a tuple of str or bytes, which has to outlive them.
std::vector<const char*> texts_in(PyObject* tuple);

}  // namespace ferry::python
