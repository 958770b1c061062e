// Prints the median microseconds of a call of the C API, for scripts/time_python_call.py.
//
//   time_c_call MODEL CALLS    (a model whose only input is f32 [1, 2])

#include <dlpack/dlpack.h>
#include <ferry/ferry.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int argc, char** argv) {
  ferry_model* model = nullptr;
  if (argc != 3 || std::atoi(argv[2]) < 1) return 2;
  ferry_status status = ferry_model_load(argv[1], "cpu", &model);

  alignas(64) float values[2] = {};
  int64_t shape[] = {1, 2};
  const DLManagedTensor x = {{values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape}};
  const DLManagedTensor* inputs[] = {&x};
  std::vector<DLManagedTensor*> outputs(ferry_model_output_count(model));
  std::vector<double> times(std::atoi(argv[2]));
  for (size_t call = 0; call < times.size() && status == FERRY_OK; ++call) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    status = ferry_model_run(model, inputs, 1, outputs.data(), outputs.size());
    for (size_t i = 0; i < outputs.size() && status == FERRY_OK; ++i)
      outputs[i]->deleter(outputs[i]);
    times[call] = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  ferry_model_free(model);
  if (status != FERRY_OK) {
    std::fprintf(stderr, "%s\n", ferry_error_message());
    return 1;
  }
  std::ranges::sort(times);
  std::printf("%.2f\n", times[times.size() / 2]);
}
