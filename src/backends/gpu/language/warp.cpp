#include "backends/gpu/language/warp.hpp"

#include <fmt/format.h>

#include "backends/gpu/language/inline_ptx.hpp"
#include "ferry/error.hpp"

namespace ferry::core::gpu {
namespace {

const GpuTarget& target() { return Kernel::current().target(); }

/// Tensor cores would cut the extra bits off, which shrinks every product a little.
Value rounded_to_tf32(Value word) {
  const Value x = bit_cast(word, Type::f32);
  if (!target().has_mma) return select(is_nan(x), word, (word + 0x1000) & ~0x1fff);
  const Value rounded = Kernel::current().new_register(Type::i32);
  add_ptx(ampere, "cvt.rna.tf32.f32 $0, $1", {rounded, x});
  return rounded;
}

Values elements_of(Value word, DType dtype) {
  if (dtype == DType::f32) return {bit_cast(word, Type::f32)};
  if (dtype == DType::f16) return {from_f16_bits(word), from_f16_bits(word >> 16)};
  if (dtype != DType::bf16) throw DeviceError("tensor cores do not multiply " + to_string(dtype));
  return {bit_cast(word << 16, Type::f32), bit_cast(word & ~0xffff, Type::f32)};
}

/// Every lane puts its words in shared memory, where the others pick out those that they need.
void emulate_multiply(const Variables& sums, const Values& left, const Values& right, DType dtype) {
  Kernel& kernel = Kernel::current();
  const int threads = kernel.options().block_threads;
  const Region exchange =
      kernel.allocate_shared(static_cast<int64_t>(left.size() + right.size()) * threads * 4);
  const Value thread = thread_index();
  const auto place = [&](Value word, Value owner) {
    return Place{exchange, word * threads + owner, 4};
  };
  for (size_t i = 0; i < left.size(); ++i) store(place(i, thread), {left[i]});
  for (size_t i = 0; i < right.size(); ++i) store(place(left.size() + i, thread), {right[i]});
  barrier();
  const Value lane = thread % warp_threads;
  loop(0, 8, 1, [&](Value depth) {
    const auto word_of = [&](Value word, Value line) {
      return elements_of(load(place(word, thread - lane + line * 4 + depth % 4), Type::i32, 1)[0],
                         dtype);
    };
    Values totals = sums.get();
    const size_t across = right.size() / 2;
    for (size_t i = 0; i < totals.size(); ++i) {
      const size_t tile = i / 4;
      const Values a = word_of(tile / across * 4 + i % 4 / 2 + depth / 4 * 2, lane / 4);
      const Values b = word_of(left.size() + tile % across * 2 + depth / 4, lane % 4 * 2 + i % 2);
      for (size_t k = 0; k < a.size(); ++k) totals[i] = multiply_add(a[k], b[k], totals[i]);
    }
    sums.set(totals);
  });
  barrier();
}

}  // namespace

bool are_warps_emulated() { return !target().has_warp_shuffles; }

Value exchanged(Value value, int bits) {
  Kernel& kernel = Kernel::current();
  if (bits < target().subgroup_threads)
    return compute_since_ampere(Op::shuffle_xor, value.type, {value, bits});
  const Region memory = kernel.allocate_shared(4 * kernel.options().block_threads);
  store({memory, thread_index(), 4}, {value});
  barrier();
  const Value result = load({memory, thread_index() ^ bits, 4}, value.type, 1)[0];
  barrier();
  return result;
}

Values exchanged(Values values, int bits) {
  for (Value& value : values) value = exchanged(value, bits);
  return values;
}

void warp_barrier() {
  if (!target().has_warp_shuffles) return shared_barrier();
  Kernel::current().add({.op = Op::subgroup_barrier, .generation = ampere});
}

void copy_async(const Place& to, const Place& from, int bytes, Value guard) {
  if (!target().has_async_copies) return store(to, load(from, Type::i32, bytes / 4, guard));
  // Only whole 16 bytes may bypass the first-level cache.
  add_ptx(
      ampere,
      fmt::format("cp.async.{}.shared.global [$0], [$1], {}, $2", bytes == 16 ? "cg" : "ca", bytes),
      {address_of(to), address_of(from), select(guard, bytes, 0)});
}

void prefetch(const Place& place, Value guard) {
  if (!target().has_async_copies) return;
  when(guard, [&] { add_ptx(ampere, "prefetch.global.L2 [$0]", {address_of(place)}); });
}

void commit_copies() {
  if (target().has_async_copies) add_ptx(ampere, "cp.async.commit_group");
}

void wait_for_copies(int pending) {
  if (target().has_async_copies) add_ptx(ampere, fmt::format("cp.async.wait_group {}", pending));
}

Values load_matrices(const Region& region, const std::function<Value(Value lane)>& row_start,
                     bool transposed) {
  const Value lane = thread_index() % warp_threads;
  Values words;
  for (int matrix = 0; matrix < 4; ++matrix) {
    if (target().has_mma) {
      words.push_back(Kernel::current().new_register(Type::i32));
    } else if (transposed) {
      const auto element = [&](int row) {
        return load_narrow({region, row_start(8 * matrix + lane % 4 * 2 + row) + lane / 4 * 2, 1},
                           2);
      };
      words.push_back(element(0) | (element(1) << 16));
    } else {
      words.push_back(
          load({region, row_start(8 * matrix + lane / 4) + lane % 4 * 4, 1}, Type::i32, 1)[0]);
    }
  }
  if (target().has_mma) {
    add_ptx(ampere,
            fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, [$4]",
                        transposed ? ".trans" : "", operands(0, 4)),
            {words[0], words[1], words[2], words[3], address_of({region, row_start(lane), 1})});
  }
  return words;
}

void multiply_in_warp(const Variables& sums, Values left, Values right, DType dtype) {
  if (dtype == DType::f32) {
    for (Value& word : left) word = rounded_to_tf32(word);
    for (Value& word : right) word = rounded_to_tf32(word);
  }
  if (!target().has_mma) return emulate_multiply(sums, left, right, dtype);
  const std::string pattern = fmt::format(
      "mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32 {2}, {3}, {4}, {2}", 32 / size_of(dtype),
      ptx_name(dtype), operands(0, 4), operands(4, 4), operands(8, 2));
  const Values registers = sums.registers();
  auto sum = registers.begin();
  for (auto a = left.begin(); a != left.end(); a += 4) {
    for (auto b = right.begin(); b != right.end(); b += 2, sum += 4) {
      add_ptx(ampere, pattern,
              {sum[0], sum[1], sum[2], sum[3], a[0], a[1], a[2], a[3], b[0], b[1]});
    }
  }
}

}  // namespace ferry::core::gpu
