// Answers requests to a folder's tokenizer, for scripts/peers/compare_tokenizers.py. Each line of
// the input is a JSON object, and so is each line of the output.
//
//   run_tokenizer FOLDER

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/tokenizer.hpp"

namespace {

using Json = nlohmann::json;

Json answer(const ferry::Tokenizer& tokenizer, const Json& request) {
  if (request.contains("ids")) {
    return tokenizer.decode(request["ids"], {.skip_special_tokens = request["skip_special"]});
  }
  if (request.contains("messages")) {
    std::vector<ferry::ChatMessage> messages;
    for (const Json& message : request["messages"]) {
      messages.push_back({message["role"], message["content"]});
    }
    const ferry::ChatOptions options = {.add_generation_prompt = request["prompt"]};
    return {{"text", tokenizer.render_chat(messages, options)},
            {"ids", tokenizer.encode_chat(messages, options)}};
  }
  ferry::EncodeOptions options = {.parse_special = true};
  if (request.contains("max_length")) options.max_length = request["max_length"].get<int64_t>();
  const auto& text = request.at("text").get_ref<const std::string&>();
  if (!request.contains("second")) return tokenizer.encode(text, options);
  const auto pair = tokenizer.encode_pair(text, request["second"].get<std::string>(), options);
  return {pair.ids, pair.type_ids};
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw ferry::Error("Usage: run_tokenizer FOLDER");
  auto start = std::chrono::steady_clock::now();
  const ferry::Tokenizer tokenizer = ferry::load_tokenizer(argv[1]);
  std::cout << Json{{"seconds", seconds_since(start)}} << '\n';
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Json reply;
    start = std::chrono::steady_clock::now();
    try {
      reply["result"] = answer(tokenizer, request);
    } catch (const ferry::Error& error) {
      reply["error"] = error.what();
    }
    reply["seconds"] = seconds_since(start);
    std::cout << reply << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
