#include "generate.hpp"

#include <iostream>
#include <random>

#include "../output.hpp"
#include "base/format.hpp"
#include "ferry/checkpoint.hpp"
#include "platform/process/signals.hpp"
#include "platform/process/terminal.hpp"

namespace ferry::cli {
namespace {

/// A model's text must not steer the terminal.
std::string shown(std::string_view text) {
  if (!core::stdout_is_terminal()) return std::string(text);
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1 = byte == 0xc2 && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (is_c1) ++i;
    if (!is_c1 && (byte >= ' ' || byte == '\n' || byte == '\t')) safe += text[i];
  }
  return safe;
}

class Conversation {
 public:
  Conversation(const GenerateCommand& command, const LanguageModel& model)
      : command_(command),
        generator_(model),
        device_(model.device()),
        is_raw_(command.raw || (!command.system && !model.tokenizer().has_chat_template())),
        seed_(command.options.seed.value_or(std::random_device()())) {
    if (command.system) messages_.push_back({"system", *command.system});
  }

  /// Gives the signal that cut the answer short, or 0.
  int answer(const std::string& prompt) {
    const StopSignals signals;
    bool is_read = true;
    GenerateOptions options = command_.options;
    options.seed = seed_;
    options.should_stop = [&] { return signals.received() != 0 || !is_read; };
    if (!command_.json)
      options.on_text = [&](size_t, std::string_view text) { is_read = print_text(shown(text)); };
    std::vector<ChatMessage> messages = messages_;
    messages.push_back({"user", prompt});
    const GeneratedText generated =
        is_raw_ ? generator_.complete(prompt, options) : generator_.chat(messages, options);
    report(generated);
    messages_ = std::move(messages);
    messages_.push_back({"assistant", generated.text});
    ++seed_;
    return signals.received();
  }

 private:
  void report(const GeneratedText& generated) const {
    if (command_.json) {
      Json result = language::json_of(generated);
      result["seed"] = seed_;
      result["device"] = device_.name();
      return print_json(result);
    }
    print_line("");
    if (generated.finish == FinishReason::context) print_remark("The model's context is full.");
    if (generated.finish == FinishReason::max_tokens && !command_.options.max_tokens)
      print_remark(
          fmt::format("Cut off at {} tokens. --max-tokens allows more.", generated.ids.size()));
  }

  const GenerateCommand& command_;
  TextGenerator generator_;
  Device device_;
  bool is_raw_;
  uint64_t seed_;
  std::vector<ChatMessage> messages_;
};

void chat(Conversation& conversation) {
  print_remark("Type a message. Ctrl-C cuts an answer short, and Ctrl-D ends the chat.");
  for (std::string line; std::cerr << "> " && std::getline(std::cin, line);) {
    if (line.empty()) continue;
    const int signal = conversation.answer(line);
    if (signal != 0 && core::stop_signal_name(signal) != std::string_view("SIGINT"))
      throw Interrupted(signal, fmt::format("Stopped by {}.", core::stop_signal_name(signal)));
  }
  print_remark("");
}

}  // namespace

void generate(const GenerateCommand& command) {
  Conversation conversation(command, load(command.model));
  if (!command.prompt && core::stdin_is_terminal()) return chat(conversation);
  const std::string prompt =
      command.prompt ? *command.prompt : std::string(std::istreambuf_iterator(std::cin), {});
  if (const int signal = conversation.answer(prompt); signal != 0)
    throw Interrupted(signal, fmt::format("Stopped by {}.", core::stop_signal_name(signal)));
}

}  // namespace ferry::cli
