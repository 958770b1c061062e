#include "tensor/diagnostics/bad_indices.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/format.hpp"
#include "base/per_thread.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "platform/forks.hpp"
#include "tensor/apply.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

/// A word is a complaint's number, from 1, and then so many bits for the value plus half their
/// range.
constexpr int value_bits = 44;
constexpr int64_t half_range = int64_t{1} << (value_bits - 1);

struct Word {
  State cell;
  bool may_be_set = false;
};

using Words = std::map<const core::Backend*, Word>;

/// Null if the thread has had no use for one.
Word* existing_word(const core::Backend& device) {
  Words& words = core::per_thread<Words>();
  const auto found = words.find(&device);
  return found != words.end() ? &found->second : nullptr;
}

Tensor zero_on(core::Backend& device) {
  constexpr int64_t zero = 0;
  core::Memory memory = device.pool().allocate(sizeof zero);
  device.upload({memory.get()}, &zero, sizeof zero);
  return Internals::make_tensor({{DType::i64}, &device, std::move(memory)});
}

Word& word_on(core::Backend& device) {
  if (Word* word = existing_word(device)) return *word;
  State cell(zero_on(device));
  return core::per_thread<Words>()[&device] = {std::move(cell)};
}

class Complaints {
 public:
  static Complaints& all() {
    static auto& only = *new Complaints;
    return only;
  }

  int64_t number_of(Complaint complaint) {
    const core::Lock lock(mutex_);
    // Only sizes that never stop changing come this far, and then go without the size.
    if (list_.size() > size_t{1} << (62 - value_bits))
      complaint = {complaint.operation, "{0}: {1} is out of range.", 0, complaint.is_shape_error};
    const auto [place, is_new] = numbers_.try_emplace(
        {complaint.operation, complaint.message, complaint.size}, list_.size() + 1);
    if (is_new) list_.push_back(complaint);
    return place->second;
  }

  Complaint numbered(int64_t number) {
    const core::Lock lock(mutex_);
    return list_.at(number - 1);
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<const void*, const void*, int64_t>, int64_t> numbers_;
  std::vector<Complaint> list_;
};

}  // namespace

void complain(const Complaint& complaint, int64_t value, const char* remark) {
  const std::string message =
      fmt::format(fmt::runtime(complaint.message), complaint.operation,
                  fmt::format("{}{}", value, remark), complaint.size, complaint.size - 1);
  if (complaint.is_shape_error) throw ShapeError(message);
  throw Error(message);
}

void complain_where(const Tensor& is_bad, const Tensor& values, const Complaint& complaint) {
  if (is_bad.elements() == 0) return;
  const detail::TensorData& data = Internals::data(is_bad);
  if (data.device->is_host() && !data.is_traced()) {
    const std::vector<uint8_t> flags = is_bad.to_vector<uint8_t>();
    const auto first = std::ranges::find(flags, 1);
    if (first == flags.end()) return;
    complain(complaint, values.to_vector<int64_t>()[first - flags.begin()]);
  }
  using In = const Tensor&;
  static const Pointwise code([](In value, In bad, In base) {
    return where(bad, base + maximum(minimum(value, half_range - 1), -half_range), 0);
  });
  static const Pointwise first(
      [](In earlier, In later) { return where(earlier != 0, earlier, later); });
  const int64_t base = (Complaints::all().number_of(complaint) << value_bits) + half_range;
  const Tensor found = max(code(values, is_bad, base));
  set_bad_index_word(first(bad_index_cell(*data.device), found));
}

Tensor bad_index_word(core::Backend& device) {
  // A plan for a GPU always reads it, so that one plan serves whether or not the thread has waited.
  if (!device.is_host() && Trace::current() != nullptr) return bad_index_cell(device);
  const Word* word = existing_word(device);
  return word != nullptr && word->may_be_set ? word->cell.value() : Tensor();
}

Tensor gated(const Tensor& word, const Tensor& value, const Tensor& old) {
  using In = const Tensor&;
  static const Pointwise choice(
      [](In before, In after, In flag) { return where(flag == 0, after, before); });
  return choice(old, value, word);
}

void throw_bad_index(core::Backend& device) {
  Word* word = existing_word(device);
  // In a trace, the checks so far have not run.
  if (word == nullptr || !word->may_be_set || Trace::current() != nullptr) return;
  detail::CellData& cell = *Internals::data(word->cell);
  int64_t code = 0;
  device.download(&code, Internals::data(cell.value).buffer(), sizeof code);
  if (code != 0) cell.value = zero_on(device);
  word->may_be_set = false;
  if (code == 0) return;
  const int64_t value = code % (2 * half_range) - half_range;
  const char* beyond = value == half_range - 1 ? " or more"
                       : value == -half_range  ? " or less"
                                               : "";
  complain(Complaints::all().numbered(code >> value_bits), value, beyond);
}

const State& bad_index_cell(core::Backend& device) { return word_on(device).cell; }

bool is_bad_index_cell(const detail::CellData& cell) {
  if (cell.operand.dtype != DType::i64) return false;
  const Word* word = existing_word(*cell.device);
  return word != nullptr && Internals::data(word->cell).get() == &cell;
}

void set_bad_index_word(const Tensor& word) {
  core::Backend& device = *Internals::data(word).device;
  Internals::set_gated(bad_index_cell(device), word);
  expect_bad_index(device);
}

void expect_bad_index(core::Backend& device) { word_on(device).may_be_set = true; }

}  // namespace ferry
