// Each device has a SplitMix64 stream. Its n-th number is a function of n alone, so a tensor of
// them is an elementwise kernel, and the stream's position is a number on the host, which a plan is
// given as an argument.

#include "ferry/random.hpp"

#include <map>
#include <numbers>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "platform/forks.hpp"
#include "tensor/apply.hpp"
#include "tensor/interning.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/jit/varying.hpp"
#include "tensor/ops/random.hpp"
#include "tensor/private_stream.hpp"

namespace ferry {
namespace {

using core::ScalarOp;
using core::Term;

constexpr uint64_t stream_step = 0x9e3779b97f4a7c15;

thread_local PrivateStream* private_stream = nullptr;
std::atomic<int64_t> dropout_offset = 0;

int64_t offset_for_dropout() { return private_stream != nullptr ? 0 : dropout_offset.load(); }

class Streams {
 public:
  void restart(uint64_t seed) {
    const core::Lock lock(mutex_);
    seed_ = seed;
    positions_.clear();
  }

  /// The position from which `count` numbers are the caller's.
  int64_t take(const core::Backend& device, int64_t count) {
    const core::Lock lock(mutex_);
    uint64_t& position = positions_.try_emplace(&device, core::mix_bits(seed_)).first->second;
    return static_cast<int64_t>(std::exchange(position, position + count * stream_step));
  }

  void move_to(const core::Backend& device, int64_t position) {
    const core::Lock lock(mutex_);
    positions_[&device] = position;
  }

 private:
  std::mutex mutex_;
  uint64_t seed_ = 0;
  std::map<const core::Backend*, uint64_t> positions_;
};

Streams& streams() {
  static auto& instance = *new Streams;
  return instance;
}

class Sampler {
 public:
  explicit Sampler(core::ExprBuilder& builder) : b_(builder) {}

  Term uniform(DType dtype) { return b_.cast(fraction(mixed(state()), dtype), dtype); }

  Term bits(DType dtype) {
    if (dtype == DType::i64) return mixed(state());
    const Term high = with(ScalarOp::shift_right, mixed(state()), 32);
    return b_.cast(with(ScalarOp::add, high, INT32_MIN), dtype);
  }

  /// Box and Muller's transform.
  Term normal(DType dtype) {
    const DType wide = core::compute_type(dtype);
    const Term bits = mixed(state());
    const Term nonzero = b_.apply(ScalarOp::subtract, b_.real(1, wide), fraction(bits, wide));
    const Term radius = b_.apply(ScalarOp::sqrt, scaled(b_.apply(ScalarOp::log, nonzero), -2));
    const Term angle = scaled(fraction(mixed(bits), wide), 2 * std::numbers::pi);
    return b_.cast(b_.apply(ScalarOp::multiply, radius, b_.apply(ScalarOp::cos, angle)), dtype);
  }

 private:
  Term with(ScalarOp op, Term x, uint64_t number) {
    return b_.apply(op, x, b_.integer(static_cast<int64_t>(number), DType::i64));
  }

  Term scaled(Term x, double factor) {
    return b_.apply(ScalarOp::multiply, x, b_.real(factor, x.dtype()));
  }

  Term state() {
    const Term steps = with(ScalarOp::multiply, b_.input(0, DType::i64), stream_step);
    return b_.apply(ScalarOp::add, steps, b_.input(1, DType::i64));
  }

  /// `core::mix_bits`, as an expression.
  Term mixed(Term x) {
    const auto folded = [&](Term y, int shift) {
      return b_.apply(ScalarOp::bit_xor, y, with(ScalarOp::shift_right, y, shift));
    };
    x = with(ScalarOp::multiply, folded(x, 30), 0xbf58476d1ce4e5b9);
    x = with(ScalarOp::multiply, folded(x, 27), 0x94d049bb133111eb);
    return folded(x, 31);
  }

  /// As many top bits as the dtype holds exactly, so that rounding never gives 1.
  Term fraction(Term bits, DType dtype) {
    const int kept = core::row_of(dtype).mantissa_bits + 1;
    const Term whole =
        b_.cast(with(ScalarOp::shift_right, bits, 64 - kept), core::compute_type(dtype));
    return scaled(whole, 1.0 / static_cast<double>(int64_t{1} << kept));
  }

  core::ExprBuilder& b_;
};

Tensor draw(Term (Sampler::*distribution)(DType), core::Backend& device, const core::Layout& layout,
            DType dtype, int64_t offset = 0) {
  if (!is_floating(dtype) && distribution != &Sampler::bits) {
    throw ShapeError(fmt::format("Random numbers need a floating dtype, found {}.", dtype));
  }
  const int64_t count = layout.shape.elements();
  if (count == 0) return constant(device, layout.shape, 0, dtype);
  ++varying_operations;
  Tensor position = first_random_position(device, count);
  if (offset != 0) position = position + offset;
  const auto build = [&](core::ExprBuilder& builder) {
    return (Sampler(builder).*distribution)(dtype);
  };
  const core::Map map{interned_map(build, distribution == &Sampler::normal, dtype).expr,
                      core::memory_order(layout)};
  return ferry::apply(map, {iota(device, core::row_major_layout(layout.shape)), position});
}

}  // namespace

PrivateStream::PrivateStream(uint64_t key)
    : position_(core::mix_bits(key)), outer_(private_stream) {
  private_stream = this;
}

PrivateStream::~PrivateStream() { private_stream = outer_; }

int64_t PrivateStream::take(int64_t count) {
  const uint64_t first = position_;
  position_ += count * stream_step;
  return static_cast<int64_t>(first);
}

void seed(uint64_t value) { streams().restart(value); }

int64_t take_random_numbers(const core::Backend& device, int64_t count) {
  return private_stream != nullptr ? private_stream->take(count) : streams().take(device, count);
}

Tensor first_random_position(core::Backend& device, int64_t count) {
  if (Trace* trace = Trace::current()) return trace->draw(device, count);
  return Tensor({take_random_numbers(device, count)}, {}).to(Internals::device(device));
}

Tensor position_after(const Tensor& position, int64_t count) {
  return position + static_cast<int64_t>(count * stream_step);
}

int64_t random_position(const Device& device) {
  return streams().take(Internals::backend(device), 0);
}

void set_random_position(const Device& device, int64_t position) {
  streams().move_to(Internals::backend(device), position);
}

void vary_dropout_by_rank(int rank) { dropout_offset = static_cast<int64_t>(core::mix_bits(rank)); }

Tensor rand_for_dropout(const Tensor& like) {
  return draw(&Sampler::uniform, *Internals::data(like).device, layout_of(like), like.dtype(),
              offset_for_dropout());
}

Tensor bits_for_dropout(core::Backend& device, const Shape& shape) {
  return draw(&Sampler::bits, device, core::row_major_layout(shape), DType::i32,
              offset_for_dropout());
}

Tensor random_bits(core::Backend& device, const Shape& shape) {
  return draw(&Sampler::bits, device, core::row_major_layout(shape), DType::i64);
}

Tensor rand(const Shape& shape) { return rand(shape, DType::f32); }
Tensor randn(const Shape& shape) { return randn(shape, DType::f32); }

Tensor rand(const Shape& shape, DType dtype) {
  return draw(&Sampler::uniform, core::cpu::backend(), core::row_major_layout(shape), dtype);
}

Tensor randn(const Shape& shape, DType dtype) {
  return draw(&Sampler::normal, core::cpu::backend(), core::row_major_layout(shape), dtype);
}

Tensor rand_like(const Tensor& like) {
  return draw(&Sampler::uniform, *Internals::data(like).device, layout_of(like), like.dtype());
}

Tensor randn_like(const Tensor& like) {
  return draw(&Sampler::normal, *Internals::data(like).device, layout_of(like), like.dtype());
}

}  // namespace ferry
