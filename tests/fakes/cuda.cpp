// A CUDA driver over host memory. It is as strict as the real one about contexts, and as late as
// it may be: queued work is done only when someone waits or asks, and all other calls block
// meanwhile. Its only kernel is add_scalar, unless ptx=runs, when it interprets simple ones.
//
// Settings: version, init (cuInit's status), devices, sm, memory (MB), ptx, fault (abort, hang,
// exit, wrong, no_compiler).

#include <atomic>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "../../ext/cuda/api.hpp"
#include "fake.hpp"
#include "ptx.hpp"

namespace {

using fake::Work;
using Graph = std::vector<Work>;

constexpr int invalid_value = 1, out_of_memory = 2, invalid_context = 201, invalid_ptx = 218;
constexpr int not_ready = 600, capture_unjoined = 904, capture_isolation = 905;

struct Stream {
  std::deque<Work> queued;
  int64_t finished = 0;
  Graph* recording = nullptr;
  /// Lengths of the graph: after this stream's last work, and after the last that others wait for.
  int64_t recorded = 0, awaited = 0;
};
struct Event {
  Stream* stream = nullptr;
  int64_t position = 0;
  Graph* recording = nullptr;
};
struct Link {
  char* log;
  std::string text;
};
struct Module {
  std::string text;
  int shared_limit = 48 << 10;
};

struct State {
  std::recursive_mutex mutex;
  std::map<void*, size_t> allocations;
  std::map<std::string, int> counts;
  std::vector<Stream*> drawn_into_capture;
  size_t allocated = 0;
};
State& state = *new State;
std::atomic<bool> shut_down = false;
char primary_contexts[8];
thread_local void* contexts[16];
thread_local int depth = 0;
thread_local bool is_in_host_function = false;

int count(const char* what, int change = 1) {
  state.counts[what] += change;
  return 0;
}

/// Does what a call is for, if one of the primary contexts is current.
template <class Body>
int in_context(const Body& body) {
  if (shut_down) fake::die("the driver was called after it had shut down");
  if (is_in_host_function) fake::die("the driver was called inside a host function");
  const auto* context = static_cast<char*>(depth > 0 ? contexts[depth - 1] : nullptr);
  if (context < primary_contexts || context >= std::end(primary_contexts)) return invalid_context;
  const std::lock_guard lock(state.mutex);
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return 0;
  } else {
    return body();
  }
}

void finish(Stream& stream, int64_t position) {
  for (; stream.finished < position; ++stream.finished) {
    stream.queued.front()();
    stream.queued.pop_front();
  }
}

int64_t end_of(const Stream& stream) { return stream.finished + std::ssize(stream.queued); }

int enqueue(Stream* stream, const Work& work) {
  return in_context([&] {
    if (stream->recording == nullptr) return stream->queued.push_back(work);
    stream->recording->push_back(work);
    stream->recorded = std::ssize(*stream->recording);
  });
}

int copy(void* to, const void* from, size_t bytes, Stream* stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

bool is_interpreted(const std::string& text) {
  return fake::setting("ptx") == "runs" && text.find(".entry add_scalar") == std::string::npos;
}

size_t memory_bytes() { return size_t{1000000} * fake::number("memory", 1000); }

/// Is there less than the setting `needs` (MB) left for the driver's own use?
bool lacks_room() {
  return state.allocated + size_t{1000000} * fake::number("needs", 0) > memory_bytes();
}

/// A driver holds on to what it makes, so what is still in use at exit is no leak.
template <class Object>
Object* owned_by_driver(Object object) {
  static auto& objects = *new std::list<Object>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &objects.emplace_back(std::move(object));
}

}  // namespace

EXPORT int fake_enqueue(Stream* stream, const Work* work) { return enqueue(stream, *work); }
EXPORT bool fake_is_capturing(Stream* stream) { return stream->recording != nullptr; }
/// "contexts", "modules" and "graphs" count what exists; "waits" and "replays" what has happened.
EXPORT int fake_count(const char* what) { return state.counts[what]; }

EXPORT int cuInit(unsigned /*flags*/) {
  fake::misbehave();
  std::atexit([] { shut_down = true; });
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == 0 ? 100 : fake::number("init", 0);
}
EXPORT int cuDriverGetVersion(int* version) {
  if (fake::number("init", 0) == 34) return 34;
  *version = fake::number("version", 12040);
  return 0;
}
EXPORT int cuDeviceGetCount(int* devices) { return *devices = fake::number("devices", 1), 0; }
EXPORT int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
EXPORT int cuDeviceGetName(char* name, int size, int device) {
  return std::snprintf(name, size, "Fake GPU %d", device), 0;
}
/// CUDA_VISIBLE_DEVICES may name the GPU that is the first in this process.
EXPORT int cuDeviceGetUuid(char* uuid, int device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return std::memset(uuid, device + (visible != nullptr ? std::atoi(visible) : 0), 16), 0;
}
EXPORT int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return *bytes = memory_bytes(), 0; }
EXPORT int cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  const int sm = fake::number("sm", 75);
  *value =
      std::map<int, int>{{1, 1024}, {16, 4}, {75, sm / 10}, {76, sm % 10}, {95, 1}, {97, 65536}}.at(
          which);
  return 0;
}

EXPORT int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &primary_contexts[device];
  return count("contexts");
}
EXPORT int cuCtxCreate_v2(void** context, unsigned /*flags*/, int /*device*/) {
  return *context = contexts[depth++] = new char, 0;
}
EXPORT int cuCtxPushCurrent_v2(void* context) { return contexts[depth++] = context, 0; }
EXPORT int cuCtxPopCurrent_v2(void** context) { return *context = contexts[--depth], 0; }

EXPORT int cuMemAlloc_v2(void** pointer, size_t bytes) {
  return in_context([&] {
    if (state.allocated + bytes > memory_bytes()) return out_of_memory;
    *pointer = std::aligned_alloc(256, bytes);
    state.allocated += state.allocations[*pointer] = bytes;
    return 0;
  });
}
EXPORT int cuMemFree_v2(void* pointer) {
  return in_context([&] {
    state.allocated -= state.allocations.extract(pointer).mapped();
    std::free(pointer);
  });
}
EXPORT int cuMemAllocHost_v2(void** pointer, size_t bytes) {
  if (lacks_room()) return out_of_memory;
  return in_context([&] { *pointer = std::malloc(bytes); });
}
EXPORT int cuPointerGetAttribute(void* /*answer*/, int /*which*/, void* pointer) {
  return in_context([&] { return state.allocations.contains(pointer) ? 0 : invalid_value; });
}
EXPORT int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}
EXPORT int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}
EXPORT int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, bytes, stream);
}

EXPORT int cuStreamCreate(Stream** stream, unsigned /*flags*/) {
  // They last as long as the process, as ferry's do.
  static auto& streams = *new std::deque<Stream>;
  return in_context([&] { *stream = &streams.emplace_back(); });
}
EXPORT int cuStreamCreateWithPriority(Stream** stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}
EXPORT int cuStreamWaitEvent(Stream* stream, Event* event, unsigned /*flags*/) {
  return in_context([&] {
    if (event->recording == nullptr) {
      if (stream->recording != nullptr) return capture_isolation;
      return enqueue(stream, [awaited = *event] { finish(*awaited.stream, awaited.position); });
    }
    if (stream->recording == nullptr) state.drawn_into_capture.push_back(stream);
    stream->recording = event->recording;
    event->stream->awaited = std::max(event->stream->awaited, event->position);
    return 0;
  });
}
EXPORT int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] {
    is_in_host_function = true;
    function(argument);
    is_in_host_function = false;
  });
}
EXPORT int cuStreamSynchronize(Stream* stream) {
  return in_context([&] {
    finish(*stream, end_of(*stream));
    count("waits");
  });
}
EXPORT int cuEventCreate(Event** event, unsigned /*flags*/) {
  return in_context([&] { *event = owned_by_driver(Event{}); });
}
EXPORT int cuEventRecord(Event* event, Stream* stream) {
  return in_context([&] {
    *event = {stream, stream->recording != nullptr ? stream->recorded : end_of(*stream),
              stream->recording};
  });
}
EXPORT int cuEventDestroy_v2(Event* event) {
  return in_context([&] { *event = {}; });
}
EXPORT int cuEventQuery(Event* event) {
  return in_context([&] {
    if (event->stream == nullptr || event->stream->finished >= event->position) return 0;
    finish(*event->stream, event->position);
    return not_ready;
  });
}
EXPORT int cuEventSynchronize(Event* event) {
  return in_context([&] {
    if (event->stream == nullptr || event->stream->finished >= event->position) return;
    finish(*event->stream, event->position);
    count("waits");
  });
}

EXPORT int cuLinkCreate_v2(unsigned /*count*/, int* /*options*/, void** values, Link** link) {
  if (fake::has_fault("no_compiler")) return 221;
  return in_context([&] { *link = new Link{static_cast<char*>(values[0])}; });
}
EXPORT int cuLinkAddData_v2(Link* link, int /*kind*/, char* text, size_t /*bytes*/, const char*,
                            unsigned, int*, void**) {
  link->text = text;
  if (is_interpreted(text)) {
    try {
      return fake::compile_ptx(text), 0;
    } catch (const std::out_of_range&) {
      return invalid_ptx;
    }
  }
  if (link->text.find(".entry add_scalar") != std::string::npos && link->text.back() != ';')
    return 0;
  std::sprintf(link->log, "ptxas fatal: only add_scalar is known here, and the rest is nonsense");
  return invalid_ptx;
}
EXPORT int cuLinkComplete(Link* link, void** binary, size_t* bytes) {
  *binary = link->text.data();
  *bytes = link->text.size() + 1;
  return in_context([] {});
}
EXPORT int cuLinkDestroy(Link* link) { return delete link, 0; }
EXPORT int cuModuleLoadData(Module** module, const char* binary) {
  if (lacks_room()) return out_of_memory;
  return in_context([&] {
    *module = owned_by_driver(Module{binary});
    count("modules");
  });
}
EXPORT int cuModuleUnload(Module* module) {
  return in_context([&] {
    module->text.clear();
    count("modules", -1);
  });
}
EXPORT int cuLibraryLoadData(Module** library, const char* text, int*, void**, unsigned, int*,
                             void**, unsigned) {
  return cuModuleLoadData(library, text);
}
EXPORT int cuLibraryGetModule(Module** module, Module* library) { return *module = library, 0; }
EXPORT int cuLibraryUnload(Module* library) { return cuModuleUnload(library); }
EXPORT int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  *function = module;
  return module->text.find(name) == std::string::npos ? 500 : 0;
}
EXPORT int cuFuncSetAttribute(Module* function, int /*which*/, int value) {
  return function->shared_limit = value, 0;
}
EXPORT int cuLaunchKernel(Module* function, unsigned blocks, unsigned, unsigned, unsigned threads,
                          unsigned, unsigned, unsigned shared_bytes, Stream* stream,
                          void** parameters, void** /*extra*/) {
  if (lacks_room()) return out_of_memory;
  if (threads > 1024 || static_cast<int>(shared_bytes) > function->shared_limit)
    return invalid_value;
  if (is_interpreted(function->text)) {
    const fake::PtxKernel kernel = fake::compile_ptx(function->text);
    std::vector<uint64_t> arguments(kernel.parameters);
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = *static_cast<uint64_t*>(parameters[i]);
    return enqueue(stream, [=] { kernel.run(blocks, threads, arguments); });
  }
  int64_t* number = *static_cast<int64_t**>(parameters[0]);
  const int64_t addend = *static_cast<int64_t*>(parameters[1]) + (fake::has_fault("wrong") ? 1 : 0);
  return enqueue(stream, [=] {
    if (function->text.empty()) fake::die("a kernel was unloaded before it ran");
    *number += addend;
  });
}

EXPORT int cuLaunchCooperativeKernel(Module* function, unsigned blocks, unsigned, unsigned,
                                     unsigned threads, unsigned, unsigned, unsigned shared_bytes,
                                     Stream* stream, void** parameters) {
  return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters,
                        nullptr);
}
EXPORT int cuLaunchKernelEx(const ferry::core::cuda::LaunchConfig* config, Module* function,
                            void** parameters, void** extra) {
  count("overlapping launches");
  return cuLaunchKernel(function, config->grid[0], 1, 1, config->block[0], 1, 1,
                        config->shared_bytes, static_cast<Stream*>(config->stream), parameters,
                        extra);
}
EXPORT int cuTensorMapEncodeTiled(void*, int, unsigned rank, void*, const uint64_t*,
                                  const uint64_t* strides, const unsigned* box, const unsigned*,
                                  int, int swizzle, int, int) {
  return rank > 5 || strides[0] % 16 != 0 || 2 * box[0] != 16U << swizzle ? invalid_value
                                                                          : count("maps of tiles");
}
EXPORT int cuTensorMapEncodeIm2col(void*, int, unsigned rank, void*, const uint64_t*,
                                   const uint64_t* strides, const int*, const int*,
                                   unsigned channels, unsigned, const unsigned* steps, int,
                                   int swizzle, int, int) {
  const bool is_valid = rank >= 3 && strides[0] % 16 == 0 && steps[0] == 1 && steps[1] <= 8 &&
                        2 * channels == 16U << swizzle;
  return is_valid ? count("maps of windows") : invalid_value;
}

EXPORT int cuStreamIsCapturing(Stream* stream, int* status) {
  return in_context([&] { *status = stream->recording != nullptr ? 1 : 0; });
}
EXPORT int cuStreamBeginCapture_v2(Stream* stream, int /*mode*/) {
  return in_context([&] {
    if (stream->recording != nullptr) return 401;
    stream->recording = new Graph;
    return 0;
  });
}
EXPORT int cuStreamEndCapture(Stream* stream, Graph** graph) {
  return in_context([&] {
    *graph = std::exchange(stream->recording, nullptr);
    bool have_all_joined = true;
    for (Stream* other : std::exchange(state.drawn_into_capture, {})) {
      have_all_joined = have_all_joined && other->awaited >= other->recorded;
      other->recording = nullptr;
      other->recorded = other->awaited = 0;
    }
    count("graphs");
    return have_all_joined ? 0 : capture_unjoined;
  });
}
EXPORT int cuGraphInstantiate_v2(Graph** instance, Graph* graph, void**, char*, size_t) {
  if (lacks_room()) return out_of_memory;
  return in_context([&] {
    *instance = owned_by_driver(*graph);
    count("graphs");
  });
}
EXPORT int cuGraphDestroy(Graph* graph) {
  return in_context([&] {
    delete graph;
    count("graphs", -1);
  });
}
EXPORT int cuGraphExecDestroy(Graph* instance) {
  return in_context([&] {
    instance->clear();
    count("graphs", -1);
  });
}
EXPORT int cuGraphLaunch(Graph* instance, Stream* stream) {
  if (lacks_room()) return out_of_memory;
  return in_context([&] {
    if (stream->recording != nullptr) return 900;
    stream->queued.insert(stream->queued.end(), instance->begin(), instance->end());
    return count("replays");
  });
}
