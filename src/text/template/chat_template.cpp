#include "text/template/chat_template.hpp"

#include "base/printable.hpp"
#include "text/template/renderer.hpp"

namespace ferry::text {
namespace {

/// Some templates build a special token around the role, as in '<|' + role + '|>'. These roles may
/// be part of one. Any other is a user's text, like the content.
bool is_standard_role(std::string_view role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool" ||
         role == "developer";
}

/// Published templates look through all the messages, or copy all their text, once for each
/// message. So the budget has a term for that, up to a long conversation.
jinja::Budget budget_for(const std::vector<ChatMessage>& messages) {
  uint64_t bytes = 0;
  for (const ChatMessage& message : messages)
    bytes += 256 + message.role.size() + message.content.size();
  return jinja::Budget((uint64_t{1} << 24) +
                       bytes * (128 + 4 * std::min<uint64_t>(messages.size(), 256)));
}

std::tm present(const ChatOptions& options) {
  const std::time_t seconds =
      options.now ? options.now->time_since_epoch().count() : std::time(nullptr);
  std::tm parts = {};
  // A time that was given is local already.
  (options.now ? ::gmtime_r : ::localtime_r)(&seconds, &parts);
  return parts;
}

}  // namespace

ChatTemplate::ChatTemplate(std::string path, std::string_view source,
                           const std::map<std::string, std::string>& tokens)
    : path_(std::move(path)), globals_{{"tools", jinja::None()}, {"documents", jinja::None()}} {
  for (const auto& [name, token] : tokens) globals_[name] = jinja::own_string(token);
  try {
    check_utf8(source, path_);
    body_ = jinja::parse_template(source);
  } catch (const jinja::Fault& fault) {
    syntax_fault_ = describe(fault);
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    syntax_fault_ = error.what();
  }
}

std::string ChatTemplate::describe(const jinja::Fault& fault) const {
  return fmt::format("{}, line {} of the chat template: {}.", path_, fault.line,
                     core::printable(fault.what()));
}

MarkedText ChatTemplate::render(const std::vector<ChatMessage>& messages,
                                const ChatOptions& options) const {
  if (!syntax_fault_.empty()) throw FileError(syntax_fault_);
  if (messages.empty()) throw Error("A chat needs at least one message, but has none.");
  const std::vector<jinja::Value> keys = {jinja::own_string("role"), jinja::own_string("content")};
  jinja::List list;
  for (const auto& [role, content] : messages) {
    check_utf8(role, fmt::format("The role of message {}", list.items.size() + 1));
    check_utf8(content, fmt::format("The content of message {}", list.items.size() + 1));
    list.items.emplace_back(
        jinja::Dict{keys, {MarkedText(role, !is_standard_role(role)), MarkedText(content, true)}});
  }
  jinja::Variables globals = globals_;
  globals["messages"] = std::move(list);
  globals["add_generation_prompt"] = options.add_generation_prompt;
  try {
    return jinja::render(body_, std::move(globals), budget_for(messages), present(options));
  } catch (const jinja::Fault& fault) {
    throw FileError(describe(fault));
  } catch (const jinja::Raised& raised) {
    throw Error(fmt::format("The chat template in {} refuses these messages: {}", path_,
                            core::printable(raised.what())));
  }
}

}  // namespace ferry::text
