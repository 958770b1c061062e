// The command line. Each command is a struct of options and a function in a file of its own; it
// reports a failure by throwing. Only this file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <limits>

#include "base/format.hpp"
#include "bench/bench.hpp"
#include "descriptions/training.hpp"
#include "doctor/doctor.hpp"
#include "evaluate/evaluate.hpp"
#include "ferry/error.hpp"
#include "help.hpp"
#include "language/embed.hpp"
#include "language/generate.hpp"
#include "output.hpp"
#include "platform/limits/memory.hpp"
#include "plugins/extension.hpp"
#include "predict/predict.hpp"
#include "run/run.hpp"
#include "time/time.hpp"
#include "train/train.hpp"

namespace ferry::cli {
namespace {

enum ExitCode { success = 0, failure = 1, bad_usage = 2, signalled = 128 };

/// Later versions of CLI11 would fill the examples' lines as if they were prose.
struct HelpFormatter : CLI::Formatter {
  std::string make_footer(const CLI::App* /*app*/) const override { return ""; }
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    return CLI::Formatter::make_help(app, name, mode) + "\n" + app->get_footer();
  }
};

/// Adds a command that calls `run` with the options which `declare` binds to its arguments.
template <class Options>
void add_command(CLI::App& app, const char* name, const char* summary, const char* examples,
                 void (*declare)(CLI::App&, Options&), void (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer(std::string("Examples:\n") + examples);
  declare(command, *options);
  command.final_callback([options, run] { run(*options); });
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
bool is_share(const std::string& text) {
  return is_rate(text) && std::strtod(text.c_str(), nullptr) <= 1;
}
bool is_path(const std::string& text) { return !text.empty(); }

bool is_device(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  if (!ferry::core::is_device_kind(kind)) return text == "auto" || text == "cpu";
  return colon == std::string::npos || is_at_least<int>(text.substr(colon + 1), 0);
}

void add_count(CLI::App& command, const char* name, int64_t& count, const char* help) {
  command.add_option(name, count, help)->check(accept("a whole number from 1", is_count));
}

void add_path(CLI::App& command, const char* name, std::string& path, const char* help) {
  command.add_option(name, path, help)->type_name("PATH")->check(accept("a path", is_path));
}

/// The items are separated by commas, so that the list does not swallow the argument after it.
template <class T>
CLI::Option* add_list(CLI::App& command, const char* name, std::vector<T>& items,
                      const char* help) {
  return command.add_option(name, items, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->default_str("");
}

/// `usual` is the word that --help gives as the default.
void add_word(CLI::App& command, const char* name, std::string& word, const char* help,
              const char* usual = "") {
  command.add_option(name, word, help)
      ->check(CLI::IsMember(runs::words_for(name)))
      ->default_str(usual);
}

/// It stays unset unless it is given.
template <class T>
CLI::Option* add_optional(CLI::App& command, const char* name, std::optional<T>& value,
                          const char* help) {
  return command.add_option_function<T>(
      name, [&value](const T& given) { value = given; }, help);
}

void add_switch(CLI::App& command, const char* name, std::optional<bool>& value, bool meaning,
                const char* help) {
  command.add_flag_function(
      name, [&value, meaning](int64_t count) { value = (count > 0) == meaning; }, help);
}

void add_reading(CLI::App& command, std::string& decimal, std::string& dates) {
  command.add_option("--decimal", decimal, "A CSV file's decimal mark, . or , if it is in doubt")
      ->check(CLI::IsMember(runs::words_for("--decimal")).description(""));
  add_word(command, "--dates", dates, "How to read 01/02/2024, if it is in doubt");
}

void add_device(CLI::App& command, std::string& device) {
  const std::string forms =
      fmt::format("auto, cpu, {}[:N]", fmt::join(ferry::core::device_kinds(), "[:N], "));
  command.add_option("--device", device, forms)->check(accept(forms, is_device));
}

void add_quantize(CLI::App& command, std::string& kind) {
  add_word(command, "--quantize", kind, "Keep a language model's weights in 8 or 4 bits");
}

void add_precision(CLI::App& command, std::string& dtype, std::string& quantize) {
  command
      .add_option("--dtype", dtype, "A language model's; by default f32, or on a GPU its file's")
      ->check(CLI::IsMember({"f32", "f16", "bf16"}));
  add_quantize(command, quantize);
}

void add_model(CLI::App& command, ModelChoice& model) {
  add_path(command, "MODEL", model.name,
           "A folder as Hugging Face publishes it, or its name there");
  command.get_option("MODEL")->required()->type_name("TEXT");
  add_precision(command, model.dtype, model.quantize);
  add_device(command, model.device);
}

void declare_doctor(CLI::App& command, DoctorCommand& options) {
  command.add_option("--require", options.require, "Fail unless these extensions work")
      ->delimiter(',')
      ->default_str("")
      ->check(CLI::IsMember(core::extension_names()));
  command.add_flag("--json", options.json, "Print the result as one JSON object");
}

void declare_data(CLI::App& command, TrainRunOptions& options) {
  add_path(command, "DATA", options.data,
           "A folder of pictures or IDX files, or an npz, npy, CSV or JSON Lines file; "
           "by default Fashion-MNIST");
  add_path(command, "--test", options.test,
           "The test set; by default DATA's own, or a tenth of it");
  command.add_option("--label", options.label, "The CSV column, or the npy file, of the targets");
  add_list(command, "--ignore", options.ignore, "CSV columns that are not inputs");
  add_list(command, "--keep", options.keep,
           "CSV columns that are inputs though they look like ids");
  add_reading(command, options.decimal, options.dates);
  add_word(command, "--task", options.task, "By default, what the targets suggest");
  add_count(command, "--size", options.size, "Resize images to this many pixels a side");
  add_list(command, "--augment", options.augment, "Random changes to the training images")
      ->check(CLI::IsMember(runs::words_for("--augment")));
}

void declare_recipe(CLI::App& command, TrainRunOptions& options) {
  const CLI::Validator is_network = CLI::IsMember(runs::words_for("--model"));
  const auto unless_lora = [&command, is_network](std::string& name) {
    if (command.count("--lora") + command.count("--resume") > 0) return std::string();
    const std::string fault = is_network(name);
    return fault.empty() ? fault : fault + ". A language model needs --lora RANK.";
  };
  command
      .add_option("--model", options.model,
                  "The network, by default one that suits the data; with --lora, a language model")
      ->check(CLI::Validator(unless_lora, is_network.get_description()));
  add_count(command, "--lora", options.lora, "Fine-tune a language model by updates of this rank");
  command.get_option("--lora")->default_str("");
  add_quantize(command, options.quantize);
  add_list(command, "--hidden", options.hidden, "An mlp's layers, or 0 for a linear model")
      ->check(accept("a whole number from 0", is_seed))
      ->default_str("256,128");
  add_path(command, "--weights", options.weights, "A safetensors file, or a run, to start from");
  add_count(command, "--epochs", options.epochs, "Passes over the training set, in all");
  add_count(command, "--batch", options.batch, "Samples in each step");
  add_word(command, "--optimiser", options.optimiser, "The rule for each step", "adamw");
  const CLI::Validator is_finite = accept("a finite number from 0", is_rate);
  add_optional(command, "--lr", options.lr, "The learning rate")
      ->check(is_finite)
      ->default_str("the optimiser's");
  add_optional(command, "--weight-decay", options.weight_decay, "As in PyTorch's optimisers")
      ->check(is_finite);
  for (const char* name : {"--size", "--epochs", "--batch", "--weight-decay"}) {
    command.get_option(name)->default_str("from the data");
  }
  add_word(command, "--schedule", options.schedule, "How the rate changes over the epochs",
           "constant");
  add_switch(command, "--no-average", options.average, false,
             "Take each epoch's last weights, not an average of the recent ones");
  add_switch(command, "--no-validation", options.validation, false,
             "Learn from all the training set, and choose the best epoch by that");
  add_word(command, "--dtype", options.dtype, "The precision of products; weights stay f32", "f32");
  add_optional(command, "--seed", options.seed, "Decides the first weights and the samples' order")
      ->check(accept("a whole number from 0", is_seed))
      ->default_str("0");
  add_switch(command, "--deterministic", options.deterministic, true,
             "Give the same bits on every run");
}

void declare_train(CLI::App& command, TrainCommand& train) {
  TrainRunOptions& options = train.options;
  declare_data(command, options);
  declare_recipe(command, options);
  add_device(command, options.device);
  add_path(command, "--out", options.out, "The folder for the run; by default runs/MODEL-N");
  command.add_flag("--overwrite", options.overwrite, "Replace a run that is already in --out")
      ->needs("--out");
  command.add_flag("--resume", options.resume,
                   "Go on with the run in --out, or the latest in runs/");
  command.add_flag("--json", train.json, "Print the result as one JSON object");
}

void declare_evaluate(CLI::App& command, EvaluateCommand& evaluate) {
  EvaluateRunOptions& options = evaluate.options;
  add_path(command, "RUN", evaluate.run,
           "The folder that ferry train saved, the model in it, or a language model");
  add_path(command, "DATA", evaluate.data,
           "Labelled data, of any kind that ferry train takes, or text");
  for (const char* name : {"RUN", "DATA"}) command.get_option(name)->required();
  command.add_option("--label", options.label,
                     "The CSV column, or the npy file, of the targets; by default as in training");
  add_reading(command, options.decimal, options.dates);
  add_count(command, "--batch", options.batch, "Samples at a time");
  add_precision(command, evaluate.dtype, evaluate.quantize);
  add_device(command, options.device);
  command.add_flag("--json", evaluate.json, "Print the result as one JSON object");
}

void declare_predict(CLI::App& command, PredictCommand& options) {
  add_path(command, "RUN", options.run, "The folder that ferry train saved, or the model in it");
  command.get_option("RUN")->required();
  command
      .add_option("INPUT", options.inputs, "Pictures, folders of them, or npy, npz or CSV files")
      ->required()
      ->type_name("PATH")
      ->default_str("")
      ->check(accept("a path", is_path));
  add_count(command, "--top", options.top, "List this many of the likeliest classes");
  command.get_option("--top")->default_str("");
  add_count(command, "--batch", options.batch, "Samples at a time");
  add_device(command, options.device);
  command.add_flag("--json", options.json, "Print the result as one JSON object");
}

void declare_generate(CLI::App& command, GenerateCommand& generate) {
  GenerateOptions& options = generate.options;
  add_model(command, generate.model);
  add_optional(command, "PROMPT", generate.prompt, "By default stdin; on a terminal, it chats");
  CLI::Option* raw =
      command.add_flag("--raw", generate.raw, "Go on with the prompt, without a chat template");
  add_optional(command, "--system", generate.system, "The system message")->excludes(raw);
  const CLI::Validator is_finite = accept("a finite number from 0", is_rate),
                       is_whole = accept("a whole number from 0", is_seed),
                       is_part = accept("a number from 0 to 1", is_share);
  add_optional(command, "--max-tokens", options.max_tokens, "The most to generate")
      ->check(accept("a whole number from 1", is_count))
      ->default_str("the model's, or 512");
  for (CLI::Option* option :
       {add_optional(command, "--temperature", options.temperature, "0 takes the likeliest token")
            ->check(is_finite),
        add_optional(command, "--top-k", options.top_k, "Sample from this many tokens; 0 for all")
            ->check(is_whole),
        add_optional(command, "--top-p", options.top_p, "Sample from this much of the probability")
            ->check(is_part),
        add_optional(command, "--min-p", options.min_p,
                     "Drop tokens below this share of the likeliest one's probability")
            ->check(is_part),
        add_optional(command, "--repetition-penalty", options.repetition_penalty,
                     "Above 1, tokens that have occurred become less likely")
            ->check(is_finite)}) {
    option->default_str("the model's");
  }
  add_optional(command, "--seed", options.seed, "Gives the same text again")->check(is_whole);
  command.add_option("--stop", options.stop, "End before this text")
      ->allow_extra_args(false)
      ->default_str("");
  command.add_flag("--json", generate.json, "Print the result as one JSON object");
}

void declare_embed(CLI::App& command, EmbedCommand& options) {
  add_model(command, options.model);
  CLI::Option* texts = command.add_option("TEXT", options.texts, "What to embed")->default_str("");
  add_path(command, "--file", options.file, "A file with a text on each line");
  texts->excludes("--file");
  add_path(command, "--out", options.out, "An npy file to write, with a row for each text");
  command.add_flag("--json", options.json, "Print the result as one JSON object");
  command.parse_complete_callback([&options] {
    if (options.texts.empty() && options.file.empty()) throw CLI::RequiredError("TEXT or --file");
  });
}

bool is_input(const std::string& text) {
  const size_t equals = text.find('=');
  return equals != std::string::npos && equals > 0 && equals + 1 < text.size();
}

void declare_run(CLI::App& command, RunOptions& options) {
  add_path(command, "MODEL", options.model, "An ONNX file; without inputs it is only described");
  command.get_option("MODEL")->required();
  command.add_option("--input", options.inputs, "An input, from an npy file or ONNX's pb")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false)
      ->default_str("")
      ->check(accept("NAME=FILE", is_input));
  command.add_option("--output", options.outputs, "A value to give in place of the file's outputs")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->default_str("");
  command
      .add_option("--dtype", options.dtype,
                  "The precision of weights and products, if not the file's")
      ->check(CLI::IsMember({"f32", "f16", "bf16"}));
  add_path(command, "--out", options.out, "An npz file to write, with a member for each output");
  command.add_flag("--time", options.time, "Compile the model, and time one run");
  command.add_flag("--profile", options.profile,
                   "Compile the model, and list each kernel's time, floor and node");
  add_device(command, options.device);
  command.add_flag("--json", options.json, "Print the result as one JSON object");
}

void declare_time(CLI::App& command, TimeOptions& options) {
  command.add_option("WORKLOAD", options.workload, "What to time")
      ->required()
      ->check(CLI::IsMember(workload_names()));
  add_count(command, "--batch", options.batch, "Samples in each step");
  command.get_option("--batch")->default_str("the workload's");
  CLI::Option* eager =
      command.add_flag("--eager", options.eager, "Run the step without compiling it");
  command.add_flag("--pure", options.pure, "Compile it as a pure function, which is not checked")
      ->excludes(eager);
  command.add_flag("--wait", options.wait, "Wait for the device after each step");
  command
      .add_flag("--profile", options.profile,
                "List each kernel's time, bytes and distance from its floor")
      ->excludes(eager);
  command.add_flag("--check", options.check,
                   "Compare the output and gradients with those of eager f32");
  add_quantize(command, options.quantize);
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
  app.formatter(std::make_shared<HelpFormatter>());
  app.footer(general_help);
  add_command(app, "train", "Train a model on pictures, arrays, a table or text", train_examples,
              declare_train, train);
  add_command(app, "evaluate", "Score a trained model on labelled data", evaluate_examples,
              declare_evaluate, evaluate);
  add_command(app, "predict", "Apply a trained model to new data", predict_examples,
              declare_predict, predict);
  add_command(app, "generate", "Chat with a language model, or go on with a text",
              generate_examples, declare_generate, generate);
  add_command(app, "embed", "Turn texts into vectors", embed_examples, declare_embed, embed);
  add_command(app, "run", "Run or describe an ONNX model", run_examples, declare_run, run_model);
  add_command(app, "doctor", "Say what works here, and how to mend the rest", doctor_examples,
              declare_doctor, doctor);
  add_command(app, "time", "Time one step of a workload", time_examples, declare_time,
              time_workload);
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

/// Names the limit for what the standard library throws when it meets one.
int run_within_limits(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    throw core::out_of_host_memory();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    throw core::no_room_for_thread(error.what());
  }
}

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) {
  try {
    const int status = ferry::cli::run_within_limits(argc, argv);
    ferry::cli::finish_output();
    return status;
  } catch (const ferry::cli::Interrupted& stop) {
    std::fprintf(stderr, "ferry: %s\n", stop.what());
    return ferry::cli::signalled + stop.signal;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferry: %s\n", error.what());
    return ferry::cli::failure;
  }
}
