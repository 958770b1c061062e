#include "backends/gpu/gemm/block_codes.hpp"

#include <cmath>
#include <numeric>

#include "ir/quantised.hpp"

namespace ferry::core::gpu {
namespace {

using Input = BlockwiseProduct::Input;

/// The code at that bit of a word, less `middle`. It is masked into the mantissa of a power of two
/// so large that it stands in the units' place, since converting an integer is four times as slow.
Value step_at(const Values& halves, int bit, int bits, int middle) {
  const int place = bit % 16, exponent = 23 - place;
  const Value biased = (halves[bit / 16] & (((1 << bits) - 1) << place)) | ((127 + exponent) << 23);
  return bit_cast(biased, Type::f32) - (std::ldexp(1.0, exponent) + middle);
}

}  // namespace

BlockCodes::BlockCodes(const Problem& problem, int most_elements)
    : bits_(static_cast<int>(BlockwiseProduct::of(std::get<Composite>(problem.root)).bits)),
      codes_(prologue_mapping(problem, Input::codes)),
      scales_(prologue_mapping(problem, Input::scales)) {
  const Shape& codes = problem.prologues[Input::codes].shape;
  piece_bytes_ =
      static_cast<int>(std::gcd<int64_t>(codes[2], std::min(16, most_elements * bits_ / 8)));
  pieces_in_block_ = codes[2] / piece_bytes_;
  pieces_ = codes[1] * pieces_in_block_;
  if (problem.prologues.size() > Input::zeros) zeros_ = prologue_mapping(problem, Input::zeros);
}

Place BlockCodes::place(Value column, Value piece) const {
  return {{codes_.first_buffer}, column * size(pieces_) + piece, piece_bytes_};
}

Value BlockCodes::of_block(const Mapping& input, Value column, Value piece) const {
  const StageCode code(input, {});
  const Position position = code.at({column, piece / size(pieces_in_block_)});
  return convert(code.evaluate(position, true)[0][0], Type::f32);
}

BlockCodes::Piece BlockCodes::fetch(Value column, Value piece) const {
  return {load(place(column, piece), Type::i32, piece_bytes_ / 4), of_block(scales_, column, piece),
          zeros_ ? of_block(*zeros_, column, piece) : Value()};
}

Values BlockCodes::steps(const Piece& piece) const {
  Values steps;
  for (const Value word : piece.words) {
    const Values halves = {word, word >> 16};
    for (int bit = 0; bit < 32; bit += bits_) {
      const Value step = step_at(halves, bit, bits_, zeros_ ? 0 : 1 << (bits_ - 1));
      steps.push_back(zeros_ ? step - piece.zero : step);
    }
  }
  return steps;
}

}  // namespace ferry::core::gpu
