// libFuzzer's targets: one for each parser, chosen by FERRY_PARSER. A parser may refuse its input
// with a FileError; anything else that it throws is a fault. The targets named after a picture
// format differ from `picture` only in their seeds.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "../../ext/tiff/page.hpp"
#include "base/printable.hpp"
#include "data/inputs/targets.hpp"
#include "data/rendering.hpp"
#include "ferry/data_files.hpp"
#include "ferry/onnx.hpp"
#include "io/arrays/idx.hpp"
#include "io/arrays/npy.hpp"
#include "io/tables/csv_cells.hpp"
#include "io/tables/csv_table.hpp"
#include "io/weights/safetensors.hpp"
#include "io/weights/shard_index.hpp"
#include "text/template/chat_template.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "train/split/ledger.hpp"

namespace ferry {
namespace {

/// For the parsers that take a path.
std::string as_file(std::string_view bytes) {
  static const int file = ::memfd_create("input", 0);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, bytes.data(), bytes.size(), 0) != bytes.size()) {
    std::abort();
  }
  return "/proc/self/fd/" + std::to_string(file);
}

void read_all(const StoredArray& array) {
  if (array.type.is_text()) return (void)array.texts();
  (void)array.tensor();
  if (array.shape.rank() == 0 || array.shape[0] == 0) return;
  // More rows than the array has could make a shape that is rightly refused.
  for (const int64_t row : {array.shape[0] - 1, int64_t{0}}) (void)array.rows({row});
}

void npy(std::string_view bytes) { read_all(parse_npy("input", {bytes})); }

void npz(std::string_view bytes) {
  for (const ZipMember& member : npz_members("input", {bytes})) read_all(unpack_npy(member));
}

void csv(std::string_view bytes) {
  const TableRequest requests[] = {
      {.label = "y"}, {.has_label = false}, {.has_label = false, .columns = {"b", "a"}}};
  Table table = parse_table("input", bytes, requests[bytes.size() % std::size(requests)]);
  if (table.label) (void)task_of(table_labels(table, {}, {}));
  const Indices rows = all_rows(std::ssize(table.lines));
  const std::unique_ptr<Inputs> inputs = table_inputs(std::move(table));
  const Preprocessing found = inputs->describe(spread(std::ssize(rows), 9), {});
  if (parse_preprocessing(to_string(found)) != found) std::abort();
  if (inputs->prepared(found, {}).many(rows).x.size(1) != found.shape[0]) std::abort();
}

void date(std::string_view bytes) {
  for (const bool day_first : {false, true}) (void)parse_date(bytes, day_first);
}

void idx(std::string_view bytes) { (void)read_idx(as_file(bytes)); }

void safetensors(std::string_view bytes) { (void)read_safetensors_file(as_file(bytes)); }

void shard_index(std::string_view bytes) { (void)parse_shard_index("input", bytes); }

void names(std::string_view bytes) {
  const std::string shown = core::printable(bytes);
  if (shown.find_first_of("\t\n\r\x1b") != std::string::npos) std::abort();
  if (core::printable(shown) != shown) std::abort();
}

/// Not through the module, which is not instrumented.
void tiff(std::string_view bytes) {
  const std::string source = "input";
  const auto page = core::tiff::first_page(source, bytes);
  const core::TiffHeader& header = page->header();
  if (header.height * header.width > 1 << 20) return;
  std::vector<char> pixels(header.height * header.width * header.pixel_bytes());
  page->read(pixels);
}

void onnx_model(std::string_view bytes) { (void)load_onnx(std::as_bytes(std::span(bytes))); }

void picture(std::string_view bytes) {
  const PictureSize size = inspect_picture("input", bytes);
  // Larger ones are valid, but only slow.
  if (size.height * size.width > 1 << 20) return;
  const PictureOptions options = {.shrink = static_cast<double>(bytes.size() % 5),
                                  .as_labels = bytes.size() % 7 == 0,
                                  .ignore_alpha = bytes.size() % 3 == 0};
  const Picture decoded = decode_picture("input", bytes, options);
  const Preprocessing look = {.shape = {bytes.size() % 2 == 0 ? 1 : 3, 5, 7}};
  (void)render(decoded, choose_window(decoded.height, decoded.width, {5, 7}, 0.9, {}), look);
}

void preprocessing(std::string_view bytes) {
  const Preprocessing parsed = parse_preprocessing(std::string(bytes));
  if (parse_preprocessing(to_string(parsed)) != parsed) std::abort();
}

void ledger(std::string_view bytes) {
  const runs::Ledger parsed =
      runs::Ledger::from({{"ferry.samples", std::string(bytes)}}, "input").value();
  if (runs::Ledger::from(parsed.to_metadata(), "input").value().entries != parsed.entries)
    std::abort();
}

void roles(std::string_view bytes) {
  const std::vector<runs::Role> parsed = runs::parse_roles(std::string(bytes), "input");
  if (runs::parse_roles(runs::roles_text(parsed), "input") != parsed) std::abort();
}

/// One object serves as both tokenizer.json and tokenizer_config.json. The text follows a zero.
void tokenizer(std::string_view bytes) {
  const std::string_view json = bytes.substr(0, bytes.find('\0'));
  const text::Pipeline pipeline("input", json,
                                text::make_config(text::parse_settings("input", json), {}, {}));
  const std::string input =
      text::Utf8Repair(text::Utf8Repair::Unit::byte).push(bytes.substr(json.size(), 200));
  text::Ids ids = pipeline.encode({input, bytes.size() % 2 == 0});
  ids = pipeline.post_processor()(ids, ids, {.max_length = 1 << 20}).ids;
  for (const char id : input) ids.push_back(id % 16);
  text::Decoder decoder = pipeline.new_decoder();
  std::string decoded;
  for (const int64_t id : ids) {
    if (const auto token = pipeline.token_of(id, {.skip_special_tokens = false}))
      decoder.push(*token, decoded);
  }
  decoder.finish(decoded);
  text::check_utf8(decoded, "The decoded text");
}

void chat_template(std::string_view bytes) {
  const text::ChatTemplate parsed("input", bytes, {{"bos_token", "<s>"}});
  text::MarkedText rendered;
  try {
    rendered = parsed.render({{"system", ""}, {"user", " é\n</think>中\U0001f408 "}}, {});
  } catch (const Error&) {
    // A template may also refuse the messages, with a plain Error.
    return;
  }
  text::check_utf8(rendered.view(), "The rendered text");
}

}  // namespace
}  // namespace ferry

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferry;
  static const auto parser =
      std::map<std::string, void (*)(std::string_view)>{
          {"npy", npy},
          {"npz", npz},
          {"csv", csv},
          {"date", date},
          {"idx", idx},
          {"safetensors", safetensors},
          {"shard_index", shard_index},
          {"picture", picture},
          {"png", picture},
          {"bmp", picture},
          {"gif", picture},
          {"webp", picture},
          {"netpbm", picture},
          {"tiff", tiff},
          {"names", names},
          {"preprocessing", preprocessing},
          {"ledger", ledger},
          {"roles", roles},
          {"onnx", onnx_model},
          {"tokenizer", tokenizer},
          {"chat_template", chat_template},
      }
          .at(std::getenv("FERRY_PARSER"));
  try {
    parser({reinterpret_cast<const char*>(data), size});
  } catch (const FileError&) {
    // Refusing is right.
  }
  return 0;
}
