#include "embed.hpp"

#include "../output.hpp"
#include "base/format.hpp"
#include "ferry/numpy.hpp"
#include "ferry/text_encoder.hpp"
#include "ferry/views.hpp"

namespace ferry::cli {

void embed(const EmbedCommand& command) {
  const std::vector<std::string> texts =
      command.file.empty() ? command.texts : read_text_lines(command.file);
  if (texts.empty()) throw FileError(command.file + " is empty.");
  const LanguageModel model = load(command.model);
  const TextEncoder encoder(model);
  const Tensor embeddings = encoder.embed(texts);
  if (!command.out.empty()) write_npy(command.out, embeddings);
  if (!command.out.empty() && !command.json)
    return print_line(fmt::format("Wrote {}: {}", command.out, embeddings.shape()));

  Json rows = Json::array(), ids = Json::array();
  for (int64_t i = 0; i < embeddings.size(0); ++i) {
    const std::vector<float> row = select(embeddings, 0, i).to_vector<float>();
    if (command.json) {
      rows.push_back(row);
      ids.push_back(encoder.ids(texts[i]));
    } else {
      print_line(fmt::format("{}", fmt::join(row, " ")));
    }
  }
  if (command.json)
    print_json({{"embeddings", rows}, {"ids", ids}, {"device", model.device().name()}});
}

}  // namespace ferry::cli
