// libFuzzer's targets: one for each parser, chosen by FERRY_PARSER. A parser may refuse its input
// with a FileError; anything else that it throws is a fault.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "data/rendering.hpp"
#include "ferry/data_files.hpp"
#include "ferry/onnx.hpp"
#include "formats/csv_table.hpp"
#include "formats/idx.hpp"
#include "formats/npy.hpp"
#include "formats/safetensors.hpp"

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
  const Table table = parse_table("input", bytes, requests[bytes.size() % std::size(requests)]);
  if (table.values.size() != table.lines.size() * table.columns.size()) std::abort();
}

void idx(std::string_view bytes) { (void)read_idx(as_file(bytes)); }

void safetensors(std::string_view bytes) { (void)read_safetensors_file(as_file(bytes)); }

void onnx_model(std::string_view bytes) { (void)load_onnx(std::as_bytes(std::span(bytes))); }

void picture(std::string_view bytes) {
  const PictureSize size = inspect_picture("input", bytes);
  // Larger ones are valid, but only slow.
  if (size.height * size.width > 1 << 20) return;
  const DecodeOptions options = {.shrink = static_cast<double>(bytes.size() % 5),
                                 .as_labels = bytes.size() % 7 == 0};
  const Picture decoded = decode_picture("input", bytes, options);
  const Preprocessing look = {.shape = {bytes.size() % 2 == 0 ? 1 : 3, 5, 7}};
  (void)render(decoded, choose_window(decoded.height, decoded.width, {5, 7}, 0.9, {}), look);
}

void preprocessing(std::string_view bytes) {
  const Preprocessing parsed = parse_preprocessing(std::string(bytes));
  if (parse_preprocessing(to_string(parsed)) != parsed) std::abort();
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
          {"idx", idx},
          {"safetensors", safetensors},
          {"picture", picture},
          {"preprocessing", preprocessing},
          {"onnx", onnx_model},
      }
          .at(std::getenv("FERRY_PARSER"));
  try {
    parser({reinterpret_cast<const char*>(data), size});
  } catch (const FileError&) {
    // Refusing is right.
  }
  return 0;
}
