#include "objects.hpp"

#include <chrono>
#include <cstring>
#include <thread>

namespace ferry::python {

void sleep_for_good() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

Object text_from(const char* text) {
  return owned(PyUnicode_DecodeUTF8(text, std::strlen(text), "replace"));
}

std::vector<const char*> texts_in(PyObject* tuple) {
  std::vector<const char*> texts(PyTuple_Size(tuple));
  for (size_t i = 0; i < texts.size(); ++i) {
    PyObject* item = PyTuple_GetItem(tuple, i);
    // Both formats refuse a null character, at which C would cut the text short.
    if (PyArg_Parse(item, PyBytes_Check(item) ? "y" : "s", &texts[i]) == 0) throw Raised();
  }
  return texts;
}

}  // namespace ferry::python
