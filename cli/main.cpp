// The command line. Each command is a struct of options and a function in a file of its own; it
// reports a failure by throwing. Only this file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "ferry/error.hpp"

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

ExitCode run(int argc, char** argv) {
  CLI::App app("Neural networks on whatever the machine has.", "ferry");
  app.set_version_flag("--version", "ferry " FERRY_VERSION);
  app.option_defaults()->always_capture_default();
  app.require_subcommand(0, 1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return bad_usage;
  }
  if (std::fflush(stdout) != 0) {
    throw FileError(std::string("Cannot write the result: ") + std::strerror(errno) + ".");
  }
  return success;
}

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) {
  try {
    return ferry::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferry: %s\n", error.what());
    return ferry::cli::failure;
  }
}
