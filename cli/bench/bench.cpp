#include "bench.hpp"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <future>

#include "arguments.hpp"
#include "autotune/tuner.hpp"
#include "engine.hpp"
#include "platform/stopwatch.hpp"
#include "report.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

constexpr const char* usage = R"(Check or time convolutions, with benchdnn's arguments.
Usage: ferry bench --conv|--deconv [OPTION | DESCRIPTOR]...

Options act on the descriptors after them. The default is first.
  --engine=cpu|gpu[:N]|cuda[:N]|vulkan[:N]|opencl[:N]
  --mode=C|P|CP|F|R|L       check, time, both, time briefly, run, list
  --impl=A,B                use only candidates with one of these in their names
  --skip-impl=A,B           pass over those
  --batch=FILE              read more arguments
  --reset                   restore the defaults of the lists below, --match and --skip-impl
  --match=REGEX, --start=N  choose among the cases
  --max-ms-per-prb=3000, --fix-times-per-prb=N, --perf-template=def|csv|TEMPLATE
  -v1                       show every candidate's time or refusal; -v2 adds the unlikely ones

These take lists, and make a case of every combination.
  --dir=FWD_B|FWD_D|FWD_I|BWD_D|BWD_W|BWD_WB
  --dt=f32|f64|f16|bf16|SRC:WEI:DST, or --cfg; --bia-dt=TYPE
  --stag, --wtag, --dtag=any|abx|axb; --strides=SRC:WEI:DST
  --alg=direct|wino|auto
  --attr-post-ops=sum:0.5+relu, --attr-scales, --attr-fpmath=strict|tf32, --attr-deterministic
  --mb=N                    override the batch

Examples:
  ferry bench --conv mb2ic16ih28oc32kh3ph1
  ferry bench --conv --engine=gpu --dt=bf16 --mode=P mb32ic64ih56oc64kh3ph1
)";

/// Runs cases one at a time and in order. While a GPU checks one, other threads compile the kernels
/// and work out the answers of the next few.
class Pipeline {
 public:
  explicit Pipeline(Report& report) : report_(report) {}

  void add(Case test) {
    core::Backend* device =
        test.manner.mode == Mode::list ? nullptr : &device_for(test.manner.engine);
    const bool looks_ahead = device != nullptr && !device->is_host() && !test.manner.is_timed();
    waiting_.push_back(std::async(looks_ahead ? std::launch::async : std::launch::deferred,
                                  [test = std::move(test), device] { return Job(test, device); }));
    run_until(looks_ahead ? 2 * core::preparing_threads(*device) : 0);
  }

  void run_until(size_t still_waiting) {
    while (waiting_.size() > still_waiting) {
      std::future<Job> next = std::move(waiting_.front());
      waiting_.pop_front();
      Job job = next.get();
      report_.add(job.test(), job.run());
    }
  }

 private:
  Report& report_;
  std::deque<std::future<Job>> waiting_;
};

}  // namespace

int run(const std::vector<std::string>& arguments) {
  const auto wants_help = [](const std::string& argument) {
    return argument == "--help" || argument == "-h";
  };
  if (std::any_of(arguments.begin(), arguments.end(), wants_help))
    return std::fputs(usage, stdout), 0;
  if (arguments.empty()) return std::fputs(usage, stderr), 2;

  const core::Stopwatch watch;
  Report report;
  Pipeline pipeline(report);
  try {
    read_cases(arguments, [&](Case test) { pipeline.add(std::move(test)); });
  } catch (const Error& error) {
    pipeline.run_until(0);
    std::fprintf(stderr, "ferry: %s\n", error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
  pipeline.run_until(0);
  report.print_totals(watch.seconds());
  return report.failures() > 0 ? 1 : 0;
}

}  // namespace ferry::cli::bench
