// Says some phonemes in a Piper voice, and writes the sound to a WAV file.
//
//     speak en_US-ljspeech-medium.onnx "$(espeak-ng -q --ipa -v en-us 'Hello, world')" hello.wav
//
// The voices are in rhasspy/piper-voices on Hugging Face. Each has a .onnx.json beside it.

#include <algorithm>
#include <cstdio>
#include <ferry/ferry.hpp>
#include <fstream>
#include <nlohmann/json.hpp>

using namespace ferry;
using Json = nlohmann::json;

/// A voice expects a mark at each end, and a pause after each phoneme.
std::vector<int64_t> ids_of(std::string phonemes, const Json& table) {
  std::replace(phonemes.begin(), phonemes.end(), '\n', ' ');
  std::vector<int64_t> ids;
  const auto add = [&](const std::string& phoneme) {
    if (!table.contains(phoneme)) throw Error("This voice has no phoneme " + phoneme + ".");
    for (const Json& id : table[phoneme]) ids.push_back(id);
  };
  phonemes.insert(0, "^");
  for (size_t start = 0, end = 0; start < phonemes.size(); start = end) {
    // A phoneme is one character of UTF-8.
    for (++end; end < phonemes.size() && (phonemes[end] & 0xc0) == 0x80;) ++end;
    add(phonemes.substr(start, end - start));
    add("_");
  }
  add("$");
  return ids;
}

void write_wav(const std::string& path, const std::vector<int16_t>& samples, uint32_t rate) {
  std::ofstream file(path, std::ios::binary);
  const auto put = [&](uint32_t value, int bytes) {
    for (int i = 0; i < bytes; ++i) file.put(static_cast<char>(value >> (8 * i)));
  };
  const auto size = static_cast<uint32_t>(2 * samples.size());
  file << "RIFF";
  put(36 + size, 4);
  file << "WAVEfmt ";
  // The size of this chunk; integers, in one channel; and two bytes to a sample.
  for (const uint32_t word : {16U, 1U | 1U << 16, rate, 2 * rate, 2U | 16U << 16}) put(word, 4);
  file << "data";
  put(size, 4);
  for (const int16_t sample : samples) put(static_cast<uint16_t>(sample), 2);
  if (!file.flush()) throw Error("Cannot write " + path + ".");
}

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::fputs("Usage: speak VOICE.onnx PHONEMES OUT.wav\n", stderr);
    return 2;
  }
  const OnnxModel voice = gpu(load_onnx(argv[1]));
  std::ifstream file(argv[1] + std::string(".json"));
  if (!file) throw Error("Cannot read " + std::string(argv[1]) + ".json.");
  const Json settings = Json::parse(file);

  const std::vector<int64_t> ids = ids_of(argv[2], settings.at("phoneme_id_map"));
  std::vector<float> scales;
  for (const char* name : {"noise_scale", "length_scale", "noise_w"})
    scales.push_back(settings.at("inference").at(name));
  NamedTensors inputs = {{"input", gpu(Tensor(ids, {1, ids.size()}))},
                         {"input_lengths", gpu(Tensor({std::ssize(ids)}, {1}))},
                         {"scales", gpu(Tensor(scales, {3}))}};
  if (settings.value("num_speakers", 1) > 1) inputs["sid"] = gpu(zeros({1}, DType::i64));
  const Tensor sound = voice.run_named(inputs).at("output");

  const uint32_t rate = settings.at("audio").at("sample_rate");
  write_wav(argv[3], clip(sound * 32768, -32768, 32767).to(DType::i16).to_vector<int16_t>(), rate);
  std::printf("%.1f seconds\n", static_cast<double>(sound.elements()) / rate);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
