// An LSTM that learns a small language one character at a time, and then writes in it.
//
//     char_lstm [STEPS [SEED]]

#include <cmath>
#include <cstdio>
#include <ferry/ferry.hpp>
#include <string>
#include <vector>

using namespace ferry;

constexpr int64_t ascii = 128, window = 24;

std::string any_of(const std::vector<std::string>& words) {
  return words[(rand({}) * words.size()).item<int64_t>()];
}

/// Random sentences, as their characters' codes.
Tensor compose(int sentences) {
  std::string text;
  for (int i = 0; i < sentences; ++i) {
    text += any_of({"The ferry ", "A heron ", "Our captain ", "The morning tide "});
    text += any_of({"crosses ", "watches ", "reaches ", "leaves "});
    text += any_of({"the river", "an island", "the harbour", "a sandbank"});
    text += any_of({" at dawn. ", " in the fog. ", " by night. ", " again. "});
  }
  return Tensor(std::vector<int64_t>(text.begin(), text.end()), {text.size()});
}

/// Stretches [count, window] of the text, and the character that follows each of theirs.
Batch excerpts(const Tensor& text, int64_t count) {
  const Tensor starts = (rand({count, 1}) * (text.size(0) - window)).to(DType::i64);
  const Tensor places = starts + arange(window);
  return {gpu(gather(text, places)), gpu(gather(text, places + 1))};
}

struct Writer {
  Embedding embed{ascii, 16};
  LSTM lstm{16, 64};
  Dense head{64, ascii};
  FERRY_LAYER(embed, lstm, head)

  /// The logits of each next character.
  Tensor operator()(const Tensor& codes) const { return head(lstm(embed(codes))); }

  /// Goes on from one character, feeding each that it picks back in.
  std::string write(char first, size_t length) const {
    std::string text = {first};
    LSTMState memory = lstm.initial_states();
    while (text.size() < length) {
      const auto [y, next] = lstm.cell(embed(gpu(full({1}, text.back(), DType::i64))), memory);
      memory = next;
      // The largest logit after adding Gumbel noise is a draw from the softmax.
      const Tensor logits = 2 * head(y);
      text += argmax(logits - log(-log(rand_like(logits)))).item<int8_t>();
    }
    return text;
  }
};

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 200;
  seed(argc > 2 ? std::stoi(argv[2]) : 0);
  const Tensor text = compose(500);
  const Batch unseen = excerpts(compose(100), 100);

  const Writer model = gpu(Writer());
  const Optimiser optimiser = setup(OptimiserChain{ClipGlobalNorm{1}, Adam{.eta = 0.02}}, model);
  const auto loss = [](const Writer& writer, const Tensor& codes, const Tensor& next) {
    return logit_cross_entropy(writer(codes), next);
  };
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    train_step(loss, model, {x, y}, optimiser);
  });
  const auto bits = [&] { return loss(model, unseen.x, unseen.y).item<double>() / std::log(2); };

  const double before = bits();
  for (int i = 0; i < steps; ++i) {
    const auto [codes, next] = excerpts(text, 16);
    step(codes, next);
  }
  const double after = bits();

  std::printf("%s\n", model.write('T', 200).c_str());
  std::printf("Bits per character of unseen text: %.2f before, %.2f after\n", before, after);
  return after < 0.6 ? 0 : 1;
}
