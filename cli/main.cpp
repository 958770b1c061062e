// The command line. Each command is a struct of options and a function in a file of its own; it
// reports a failure by throwing. Only this file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <limits>

#include "bench/bench.hpp"
#include "doctor.hpp"
#include "ferry/error.hpp"
#include "networks.hpp"
#include "runtime/extension.hpp"
#include "time.hpp"
#include "train.hpp"

namespace ferry::cli {
namespace {

enum ExitCode { success = 0, failure = 1, bad_usage = 2 };

/// Adds a command that calls `run` with the options which `declare` binds to its arguments.
template <class Options>
void add_command(CLI::App& app, const char* name, const char* summary,
                 void (*declare)(CLI::App&, Options&), void (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(name, summary);
  declare(command, *options);
  command.callback([options, run] { run(*options); });
}

/// Accepts the arguments that pass `test`. The error for any other says what was `expected`.
CLI::Validator accept(const std::string& expected, bool (*test)(const std::string&)) {
  return {[expected, test](const std::string& text) {
            return test(text) ? "" : "expected " + expected + ", found '" + text + "'";
          },
          ""};
}

/// Stricter than CLI11, which would read 010 as 8 and -1 as 2^64 - 1.
template <class T>
bool is_at_least(const std::string& text, T least) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool looks_octal = std::is_integral_v<T> && text.size() > 1 && text[0] == '0';
  return error == std::errc() && end == text.data() + text.size() && !looks_octal &&
         value >= least && value <= std::numeric_limits<T>::max();
}

bool is_count(const std::string& text) { return is_at_least<int64_t>(text, 1); }
bool is_seed(const std::string& text) { return is_at_least<uint64_t>(text, 0); }
bool is_rate(const std::string& text) { return is_at_least<float>(text, 0); }
bool is_path(const std::string& text) { return !text.empty(); }

bool is_device(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  if (kind != "cuda" && kind != "opencl") return text == "auto" || text == "cpu";
  return colon == std::string::npos || is_at_least<int>(text.substr(colon + 1), 0);
}

void add_count(CLI::App& command, const char* name, int64_t& count, const char* help) {
  command.add_option(name, count, help)->check(accept("a whole number from 1", is_count));
}

void add_path(CLI::App& command, const char* name, std::string& path, const char* help) {
  command.add_option(name, path, help)->type_name("PATH")->check(accept("a path", is_path));
}

void add_device(CLI::App& command, std::string& device) {
  const std::string forms = "auto, cpu, cuda[:N] or opencl[:N]";
  command.add_option("--device", device, forms)->check(accept(forms, is_device));
}

void declare_doctor(CLI::App& command, DoctorOptions& options) {
  command.add_option("--require", options.require, "Fail unless these extensions work")
      ->delimiter(',')
      ->check(CLI::IsMember(core::extension_names()));
  command.add_flag("--json", options.json, "Print the result as one JSON object");
}

void declare_train(CLI::App& command, TrainOptions& options) {
  add_path(command, "DATA", options.data, "A folder of IDX files; by default Fashion-MNIST");
  add_path(command, "--test", options.test, "The folder of the test set, if that is not DATA");
  command.add_option("--model", options.model, "The network, which is sized from the data")
      ->check(CLI::IsMember(network_names()));
  add_path(command, "--weights", options.weights, "A safetensors file to start from");
  add_count(command, "--epochs", options.epochs, "Passes over the training set");
  add_count(command, "--batch", options.batch, "Samples in each step");
  command.add_option("--lr", options.lr, "Adam's learning rate")
      ->check(accept("a finite number from 0", is_rate));
  command.add_option("--dtype", options.dtype, "The precision of products; weights stay f32")
      ->check(CLI::IsMember({"f32", "tf32", "bf16", "f16"}));
  command.add_option("--seed", options.seed, "Decides the first weights and the samples' order")
      ->check(accept("a whole number from 0", is_seed));
  command.add_flag("--deterministic", options.deterministic, "Give the same bits on every run");
  add_device(command, options.device);
  add_path(command, "--out", options.out, "The folder for the model; by default runs/MODEL-N");
  command.add_flag("--overwrite", options.overwrite, "Replace a model that is already in --out")
      ->needs("--out");
  command.add_flag("--json", options.json, "Print the result as one JSON object");
}

void declare_time(CLI::App& command, TimeOptions& options) {
  command.add_option("WORKLOAD", options.workload, "What to time")
      ->required()
      ->check(CLI::IsMember(workload_names()));
  add_count(command, "--batch", options.batch, "Samples in each step");
  command.get_option("--batch")->default_str("the workload's");
  command.add_flag("--eager", options.eager, "Run the step without compiling it");
  add_device(command, options.device);
  command.add_flag("--json")->description("The result is JSON with or without this");
}

int run(int argc, char** argv) {
  // Its arguments act in order and repeat, which CLI11 has no way to say.
  if (argc > 1 && argv[1] == std::string_view("bench")) return bench::run({argv + 2, argv + argc});

  CLI::App app("Neural networks on whatever the machine has.", "ferry");
  app.set_version_flag("--version", "ferry " FERRY_VERSION);
  app.option_defaults()->always_capture_default();
  app.require_subcommand(0, 1);
  add_command(app, "doctor", "Say what works here, and how to mend the rest", declare_doctor,
              doctor);
  add_command(app, "train", "Train an image classifier and save it", declare_train, train);
  add_command(app, "time", "Time one step of a workload", declare_time, time_workload);
  app.add_subcommand("bench", "Check or time convolutions, with benchdnn's arguments");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return bad_usage;
  }
  return success;
}

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) {
  try {
    const int status = ferry::cli::run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw ferry::FileError(std::string("Cannot write the result: ") + std::strerror(errno) + ".");
    }
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferry: %s\n", error.what());
    return ferry::cli::failure;
  }
}
