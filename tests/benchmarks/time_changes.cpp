// What it costs a compiled function to follow its program, on the default device.
//
//   time_changes checking|number|sizes|cache|short-loop|long-loop

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ferry/ferry.hpp>
#include <map>

using namespace ferry;

namespace {

using Work = std::function<void()>;

/// With the device idle beforehand. Unless it `waits`, that is the host's time alone.
double milliseconds(const Work& work, bool waits = true) {
  default_device().synchronize();
  const auto start = std::chrono::steady_clock::now();
  work();
  if (waits) default_device().synchronize();
  const auto elapsed = std::chrono::steady_clock::now() - start;
  return std::chrono::duration<double, std::milli>(elapsed).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The median time of a call of each. They take turns of so many calls.
std::pair<double, double> alternated(const Work& a, const Work& b, int rounds, int calls,
                                     bool waits) {
  const auto turn = [&](const Work& work) {
    const auto all = [&] {
      for (int call = 0; call < calls; ++call) work();
    };
    return milliseconds(all, waits) / calls;
  };
  std::vector<double> first, second;
  for (int round = 0; round < rounds; ++round) {
    first.push_back(turn(a));
    second.push_back(turn(b));
  }
  return {median(first), median(second)};
}

template <class F>
void report_checking(const char* name, const F& f, const Tensor& x) {
  const auto checked = compile(f);
  const auto pure = compile_pure(f);
  const std::string graph = checked.graph(x);
  int operations = 0;
  for (size_t at = 0; (at = graph.find(" of %", at + 1)) != std::string::npos;) ++operations;
  const auto [with, without] = alternated([&] { checked(x); }, [&] { pure(x); }, 31, 20, false);
  std::printf("%s: %d operations, the host takes %.3f ms, and %.3f if pure: %.3f us each\n", name,
              operations, with, without, 1e3 * (with - without) / operations);
}

/// A step of training, whose loss is multiplied by a number that it refers to.
auto training_step(const Chain& model, const double& weight) {
  return [=, &weight, optimiser = setup(Adam{}, model)](const Tensor& x) {
    const auto loss = [&] { return weight * mean(square(model(x))); };
    update(optimiser, model, with_gradient(loss, model).gradients);
  };
}

void checking() {
  const Chain resnet = gpu(f16(models::resnet50()));
  report_checking("ResNet-50", resnet, gpu(f16(randn({1, 3, 224, 224}))));
  const double weight = 1;
  report_checking("the convnet's training", training_step(gpu(models::convnet()), weight),
                  gpu(randn({128, 1, 28, 28})));
}

void number() {
  const double fixed = 1;
  double changing = 1;
  const auto steady = compile(training_step(gpu(models::convnet()), fixed));
  const auto moving = compile(training_step(gpu(models::convnet()), changing));
  const Tensor x = gpu(randn({128, 1, 28, 28}));
  const auto [before, after] =
      alternated([&] { steady(x); }, [&] { changing *= 0.9999, moving(x); }, 15,
                 default_device() == Device() ? 4 : 200, true);
  std::printf("the convnet's step: %.4f ms, and %.4f with a new number at each call: %.3f\n",
              before, after, after / before);
}

/// BERT-base's blocks, on batches of 8 and of 40 lengths.
void sizes() {
  std::vector<AnyLayer> blocks;
  blocks.reserve(12);
  while (blocks.size() < 12)
    blocks.emplace_back(TransformerBlock(768, {.nheads = 12, .norm_first = false}));
  const auto model = compile(gpu(f16(Chain(blocks))));
  std::vector<Tensor> batches(40);
  for (int i = 0; i < 40; ++i) batches[i] = gpu(f16(randn({8, 20 + i * 197 % 480, 768})));
  std::vector<double> extra;
  double cold = 0;
  for (const Tensor& x : batches) {
    const double first = milliseconds([&] { model(x); });
    cold += first;
    extra.push_back(first -
                    std::min(milliseconds([&] { model(x); }), milliseconds([&] { model(x); })));
  }
  std::vector<double> passes(9);
  for (double& pass : passes) pass = milliseconds([&] { std::ranges::for_each(batches, model); });
  extra.erase(extra.begin(), extra.begin() + 3);
  std::printf("a pass takes %.1f ms, and the first %.2f s\n", median(passes), cold / 1e3);
  std::printf("after three lengths a new one takes %.2f ms more than its run, and at most %.2f:",
              median(extra), std::ranges::max(extra));
  for (const double one : extra) std::printf(" %.1f", one);
  std::printf("\n");
}

void cache() {
  for (const int64_t size : {128, 8192}) {
    const State keys(gpu(zeros({1, 8, size, 128})));
    const auto write = compile([&](const Tensor& key, int64_t position) {
      keys.set(update_slice(keys, 2, position, key));
    });
    const Tensor key = gpu(ones({1, 8, 1, 128}));
    const auto fill = [&] {
      for (int64_t step = 0; step < 8192; ++step) write(key, step % size);
    };
    fill();
    std::printf("a cache of %d positions: %.2f us for each write\n", static_cast<int>(size),
                1e3 * milliseconds(fill) / 8192);
  }
}

/// Each length has a process of its own, so that neither finds the other's kernels compiled.
void loop(int64_t steps) {
  const double weight = 1;
  const auto step = compile(training_step(gpu(Chain{LSTM(128, 256)}), weight));
  const Tensor x = gpu(randn({16, steps, 128}));
  const double first = milliseconds([&] { step(x); });
  step(x);
  const double later = milliseconds([&] { step(x); });
  std::printf("training an LSTM over %d steps: %.1f ms, and %.1f more the first time\n",
              static_cast<int>(steps), later, first - later);
}

}  // namespace

int main(int count, char** arguments) try {
  const std::map<std::string, Work> cases = {{"checking", checking},
                                             {"number", number},
                                             {"sizes", sizes},
                                             {"cache", cache},
                                             {"short-loop", [] { loop(20); }},
                                             {"long-loop", [] { loop(2000); }}};
  if (count != 2 || !cases.contains(arguments[1]))
    throw Error("usage: time_changes checking|number|sizes|cache|short-loop|long-loop");
  set_allow_tf32(true);
  cases.at(arguments[1])();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
