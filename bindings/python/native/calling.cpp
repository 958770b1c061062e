#include "calling.hpp"

#include <atomic>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace ferry::python {
namespace {

using namespace std::chrono_literals;

/// Taking the GIL from a busy thread costs 5 ms, so it is not done at every step.
constexpr auto between_looks = 100ms;

thread_local Unlocked* innermost = nullptr;
/// Python runs signals' handlers on no other.
thread_local bool is_main_thread = false;
std::atomic<int> threads_in_library = 0;
std::atomic<bool> is_exiting = false;

/// The library warns on any thread and under a mutex, where waiting for the GIL could deadlock.
struct Warnings {
  std::mutex mutex;
  std::vector<std::string> waiting;
}& warnings = *new Warnings;

void note_warning(const char* warning, void* /*context*/) {
  const std::lock_guard lock(warnings.mutex);
  warnings.waiting.emplace_back(warning);
}

Object from_errors_module(const char* name) {
  return owned(PyObject_GetAttrString(owned(PyImport_ImportModule("ferry._errors")).get(), name));
}

const char* exception_for(ferry_status status) {
  switch (status) {
    case FERRY_SHAPE_ERROR: return "ShapeError";
    case FERRY_DEVICE_ERROR: return "DeviceError";
    case FERRY_MEMORY_ERROR: return "OutOfMemoryError";
    case FERRY_FILE_ERROR: return "FileError";
    default: return "Error";
  }
}

/// Libraries' destructors must not run under a daemon thread that is still computing. Its call is
/// interrupted, and it then stops for good as it wants the GIL.
void wait_for_daemon_threads() {
  is_exiting = true;
  while (threads_in_library > 0) std::this_thread::sleep_for(1ms);
}

}  // namespace

Unlocked::Unlocked() : outer_(std::exchange(innermost, this)) {
  ferry_set_interrupt_check(run_signal_handlers, nullptr);
  release_gil();
}

Unlocked::~Unlocked() {
  take_gil();
  innermost = outer_;
}

void Unlocked::release_gil() {
  ++threads_in_library;
  state_ = PyEval_SaveThread();
}

void Unlocked::take_gil() {
  --threads_in_library;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    sleep_for_good();
  }
}

int Unlocked::run_signal_handlers(void* /*context*/) {
  if (innermost == nullptr) return 0;
  if (is_exiting) return 1;
  Unlocked& self = *innermost;
  // Another thread might never get the GIL, and would then keep the library's locks for good.
  if (is_main_thread && std::chrono::steady_clock::now() - self.last_look_ > between_looks) {
    self.with_gil([] {
      if (PyErr_CheckSignals() != 0) throw Raised();
    });
    self.last_look_ = std::chrono::steady_clock::now();
  }
  return self.has_raised_ ? 1 : 0;
}

void fail(ferry_status status, const char* message) {
  const Object text = text_from(message);
  PyErr_SetObject(from_errors_module(exception_for(status)).get(), text.get());
  throw Raised();
}

void check(ferry_status status) {
  if (status != FERRY_OK) fail(status, ferry_error_message());
}

PyObject* after_warnings(PyObject* result) {
  std::vector<std::string> waiting;
  {
    const std::lock_guard lock(warnings.mutex);
    waiting.swap(warnings.waiting);
  }
  if (waiting.empty()) return result;
  Object held(result);
  PyObject *kind = nullptr, *error = nullptr, *traceback = nullptr;
  PyErr_Fetch(&kind, &error, &traceback);
  PyObject* answer = guarded([&] {
    const Object warn = from_errors_module("warn");
    for (const std::string& warning : waiting)
      owned(PyObject_CallFunctionObjArgs(warn.get(), text_from(warning.c_str()).get(), nullptr));
    return std::move(held);
  });
  if (kind != nullptr) PyErr_Restore(kind, error, traceback);
  return answer;
}

void prepare_for_calls() {
  check(ferry_set_warning_handler(note_warning, nullptr));
  Py_AtExit(wait_for_daemon_threads);
  // Whichever thread imports the module, a pending call is made on the main one.
  Py_AddPendingCall([](void* /*context*/) { return is_main_thread = true, 0; }, nullptr);
}

void forget_other_threads() {
  threads_in_library = 0;
  is_main_thread = true;
}

}  // namespace ferry::python
