#include "backends/gpu/recurrent/resident.hpp"

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/grid.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/recurrent/matrices.hpp"
#include "backends/gpu/recurrent/resident_product.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Division = RecurrenceDivision;
using Matrix = Recurrence::Matrix;

/// Each counter has a cache line to itself.
constexpr int counter_bytes = 128, copy_bytes = 16;

/// The memory through which blocks exchange the left factors, if they have to.
struct Exchange {
  Exchange(Assembly& assembly, const Division& division) {
    if (division.unit_tiles == 1 || division.products.empty()) return;
    counters = assembly.scratch(division.row_tiles * counter_bytes);
    // A block may be a step ahead of another, so odd and even steps have a copy each.
    for (const Division::Product& product : division.products)
      factors.push_back(assembly.scratch(2 * division.row_tiles * division.factor_bytes(product)));
    assembly.add_kernel_over("clear_counters", division.row_tiles, [&](Value tile) {
      store({counters, tile, counter_bytes}, {convert(0, Type::i32)});
    });
  }

  Region counters;
  std::vector<Region> factors;
};

class ResidentKernel {
 public:
  ResidentKernel(const Recurrence& recurrence, const Division& division, const Exchange& exchange)
      : recurrence_(recurrence),
        division_(division),
        exchange_(exchange),
        steps_(tile_count(recurrence.steps)),
        tile_(unravel(block_index(), {1, size(division.unit_tiles)})),
        own_unit_(thread_index() % division.units),
        unit_(tile_[1] * division.units + own_unit_) {
    for (size_t number = 0; number < recurrence.products.size(); ++number)
      products_.emplace_back(recurrence, division, number, tile_[1] * division.units);
    const int rows_at_once = Division::threads / division.units;
    for (int first = 0; first < division.rows; first += rows_at_once)
      add_element(thread_index() / division.units + first, first + rows_at_once <= division.rows);
  }

  void print() const {
    loop(0, steps_, 1, [&](Value count) { take_step(count); });
    for (const Element& element : elements_) {
      const Values states = element.states.get();
      for (size_t i = 0; i < states.size(); ++i)
        write(recurrence_.last_states[i], element, 0, states[i]);
    }
  }

 private:
  /// One unit of one sample.
  struct Element {
    Value row, is_in_block;  ///< A thread past the block's rows reads those of its last.
    Value sample, exists;
    Variables states{Values()};
    /// Those of the step to come, which are read while the one before it goes on.
    std::vector<Variables> inputs = {};
  };

  void add_element(Value row, bool is_surely_in_block) {
    const Value is_in_block = is_surely_in_block ? Value(true) : row < division_.rows;
    const Value sample = tile_[0] * division_.rows + row;
    Element element{
        select(is_in_block, row, division_.rows - 1), is_in_block, sample,
        is_in_block & (sample < tile_count(recurrence_.batch)) & (unit_ < size(recurrence_.units))};
    Values states;
    for (const Matrix& first : recurrence_.first_states)
      states.push_back(unpacked(read(first, element, 0, true), first.operand.dtype, 1)[0]);
    element.states = Variables(states);
    for (const Matrix& input : recurrence_.inputs)
      element.inputs.emplace_back(read(input, element, 0, true));
    elements_.push_back(std::move(element));
  }

  Value address(const Matrix& matrix, const Element& element, Value count) const {
    const Value step = recurrence_.reverse ? steps_ - 1 - count : count;
    return address_in(matrix, element.sample, unit_) + step * size(matrix.step_stride);
  }

  Values read(const Matrix& matrix, const Element& element, Value count, Value guard) const {
    return fetch_element(matrix, address(matrix, element, count), element.exists & guard);
  }

  void write(const Matrix& matrix, const Element& element, Value count, Value value) const {
    store_elements({matrix.buffer}, address(matrix, element, count), matrix.operand.dtype, {value},
                   element.exists);
  }

  void read_ahead(Value count) const {
    for (const Element& element : elements_) {
      for (size_t i = 0; i < element.inputs.size(); ++i) {
        const Matrix& input = recurrence_.inputs[i];
        if (input.step_stride != 0)
          element.inputs[i].set(read(input, element, count + 1, count + 1 < steps_));
      }
    }
  }

  void take_step(Value count) const {
    std::vector<StageCode::Fetched> inputs;
    LaneValues roots;
    for (const Element& element : elements_) {
      roots.push_back(element.states.get());
      inputs.emplace_back();
      for (const Variables& input : element.inputs) inputs.back().push_back(input.get());
    }
    if (products_.empty()) read_ahead(count);
    for (size_t number = 0; number < products_.size(); ++number) {
      const Recurrence::Product& product = recurrence_.products[number];
      LaneValues factors;
      for (size_t i = 0; i < elements_.size(); ++i)
        factors.push_back(evaluate_on(product.factor, recurrence_.inputs, inputs[i], roots[i]));
      gather_factor(number, count, factors);
      products_[number].multiply();
      barrier();
      for (size_t i = 0; i < elements_.size(); ++i) {
        for (int gate = 0; gate < product.gates; ++gate)
          roots[i].push_back(products_[number].result(elements_[i].row, gate, own_unit_));
      }
    }
    for (size_t i = 0; i < elements_.size(); ++i) {
      Values results = evaluate_on(recurrence_.step, recurrence_.inputs, inputs[i], roots[i]);
      const size_t states = elements_[i].states.size();
      for (size_t output = 0; output < recurrence_.outputs.size(); ++output)
        write(recurrence_.outputs[output], elements_[i], count, results[states + output]);
      results.resize(states);
      elements_[i].states.set(results);
    }
  }

  /// Brings all units of the block's samples into shared memory, and ends with a barrier.
  void gather_factor(size_t number, Value count, const LaneValues& factors) const {
    const ResidentProduct& product = products_[number];
    const DType dtype = division_.products[number].dtype;
    const int64_t bytes = division_.factor_bytes(division_.products[number]);
    const bool exchanges = !exchange_.factors.empty();
    const Value copy = exchanges ? tile_[0] * 2 + count % 2 : Value(0);
    for (size_t i = 0; i < elements_.size(); ++i) {
      const Element& element = elements_[i];
      for (int gate = 0; gate < std::ssize(factors[i]); ++gate) {
        store_elements(
            exchanges ? exchange_.factors[number] : product.factor(),
            copy * (bytes / size_of(dtype)) + product.place_in_factor(element.row, gate, unit_),
            dtype, {select(element.exists, factors[i][gate], 0)}, element.is_in_block);
      }
    }
    const Place counter{exchange_.counters, tile_[0], counter_bytes};
    if (exchanges) arrive_from_block(counter);
    // Only now, since arriving waits for the loads before it.
    if (number == 0) read_ahead(count);
    if (exchanges) {
      wait_for_blocks(counter, (count * products_.size() + number + 1) * division_.unit_tiles);
      const int64_t pieces = bytes / copy_bytes;
      for (int64_t first = 0; first < pieces; first += Division::threads) {
        const Value piece = thread_index() + first;
        when(first + Division::threads <= pieces ? Value(true) : piece < pieces, [&] {
          copy_async({product.factor(), piece, copy_bytes},
                     {exchange_.factors[number], copy * pieces + piece, copy_bytes}, copy_bytes,
                     true);
        });
      }
      commit_copies();
      wait_for_copies(0);
    }
    barrier();
  }

  const Recurrence& recurrence_;
  const Division& division_;
  const Exchange& exchange_;
  Value steps_;
  Values tile_;            ///< Of the block: along the samples, and along the units.
  Value own_unit_, unit_;  ///< Of the thread: among the block's, and among all.
  std::vector<ResidentProduct> products_;
  std::vector<Element> elements_;
};

}  // namespace

Candidate resident_scan_candidate(GpuBackend& device) {
  const auto prepare = [&device](const Problem& problem, const Demands& demands) -> Prepared {
    const std::optional<Recurrence> recurrence = Recurrence::of(problem);
    if (!recurrence) return Refusal{"it needs a step of elementwise work and dense layers"};
    const std::optional<Division> division =
        Division::of(*recurrence, device.target(), demands.allow_tf32);
    if (!division) return Refusal{"it needs several steps, few samples, and weights that fit"};
    return Assembly::of(device, {&problem, 1}, demands, [&](Assembly& assembly) {
      const Exchange exchange(assembly, *division);
      assembly.add_kernel("resident_scan", division->row_tiles * division->unit_tiles,
                          Division::threads,
                          [&] { ResidentKernel(*recurrence, *division, exchange).print(); });
    });
  };
  return {"ferry:resident-scan", prepare, true};
}

}  // namespace ferry::core::gpu
