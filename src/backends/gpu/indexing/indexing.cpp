#include "backends/gpu/indexing/indexing.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/reduce/accumulator.hpp"

namespace ferry::core::gpu {
namespace {

/// The stages of a Indexing, as one thread sees them: along its own line.
class Line {
 public:
  /// `item` counts over [outer, `count`, inner], where the thread takes `width` lines side by side.
  Line(const std::vector<Mapping>& stages, const Shape& shape, int64_t count, Value item,
       int width = 1)
      : length(size(shape[1])),
        inner_(size(shape[2])),
        indices_(unravel(item, {1, size(count), size(shape[2] / width)})) {
    for (const Mapping& stage : stages) stages_.emplace_back(stage, Lanes{2, width});
    along = indices_[1];
    indices_[2] = indices_[2] * width;
  }

  Values values(Value at, Value guard = true) const { return read(stages_[0], at, guard); }
  Value value(Value at) const { return values(at)[0]; }
  /// Lines that are taken side by side share it.
  Value position(Value at, Value guard = true) const { return read(stages_[1], at, guard)[0]; }
  void write(Value at, const Values& results) const {
    stages_.back().write(place(stages_.back(), at), true, {results});
  }
  /// In a dense buffer whose lines have that length.
  Value dense_position(Value at, Value count) const {
    return (indices_[0] * count + at) * inner_ + indices_[2];
  }

  Value length, along;

 private:
  Position place(const StageCode& code, Value at) const {
    return code.at({indices_[0], at, indices_[2]});
  }
  Values read(const StageCode& code, Value at, Value guard) const {
    return code.evaluate_or_zero(place(code, at), guard);
  }

  Value inner_;
  Values indices_;
  std::vector<StageCode> stages_;
};

/// How many from the start of a range of `count` satisfy `holds`, which is true for some first part
/// of it. `count` is below 2^`bits`.
Value count_leading(Value count, Value bits, const std::function<Value(Value at)>& holds) {
  const Variable found(convert(0, count.type));
  loop(0, bits, 1, [&](Value round) {
    const Value tried = found.get() + (convert(1, count.type) << (bits - 1 - round));
    when(tried <= count, [&] { found.set(select(holds(tried - 1), tried, found.get())); });
  });
  return found.get();
}

Value bits_for(int64_t count) { return size(std::bit_width(static_cast<uint64_t>(count))); }

void gather(const Line& line) {
  const Value at = line.position(line.along);
  line.write(line.along, line.values(convert(at, line.length.type), is_within(at, line.length)));
}

/// A thread for each result would take as long as the longest segment. So runs of values are merged
/// first, and runs of those, and a segment takes the largest pieces that lie inside it.
class Segments {
 public:
  static constexpr int run = 32;

  Segments(Reducer reducer, DType dtype, int width, int64_t length)
      : accumulator_({{reducer, type_for(dtype)}}, width, Type::i32),
        dtype_(compute_type(dtype)),
        width_(width),
        length_(length) {}

  /// Of the next level; 0 if there is no need for one.
  int64_t next_count() const {
    const int64_t count = levels_.empty() ? length_ : levels_.back().count;
    return count > 8 * run ? count / run : 0;
  }
  int64_t bytes_for(int64_t elements) const { return elements * size_of(dtype_); }
  void add_level(const Region& memory) { levels_.push_back({memory, next_count()}); }

  /// For the level that was added last.
  void merge_run(const Line& line) const {
    const Value covered = size(int64_t{1} << (std::countr_zero<unsigned>(run) * levels_.size()));
    const Value first = line.along * covered;
    when(line.position(first) == line.position(first + covered - 1), [&] {
      const Variables total(accumulator_.empty());
      add_range(line, total, levels_.size() - 1, line.along * run, line.along * run + run);
      const auto& [memory, count] = levels_.back();
      store_elements(memory, line.dense_position(line.along, size(count)), dtype_, total.get(),
                     true);
    });
  }

  void reduce(const Line& line) const {
    const Value bits = bits_for(length_);
    const Value first =
        count_leading(line.length, bits, [&](Value at) { return line.position(at) < line.along; });
    const Value has_any =
        (first < line.length) & (line.position(first, first < line.length) == line.along);
    const Variables total(accumulator_.empty());
    when(has_any, [&] {
      Value start = first, end = count_leading(line.length, bits, [&](Value at) {
                             return line.position(at) <= line.along;
                           });
      for (size_t level = 0; level < levels_.size(); ++level) {
        const Value low = smaller((start + (run - 1)) / run * run, end),
                    high = larger(end / run * run, low);
        add_range(line, total, level, start, low);
        add_range(line, total, level, high, end);
        start = low / run;
        end = high / run;
      }
      add_range(line, total, levels_.size(), start, end);
    });
    Values results = total.get();
    for (Value& result : results) result = select(has_any, result, 0);
    line.write(line.along, results);
  }

 private:
  struct Level {
    Region memory;
    int64_t count;
  };

  /// Level 0 is the values themselves.
  void add_range(const Line& line, const Variables& total, size_t level, Value first,
                 Value end) const {
    loop(first, end, 1, [&](Value at) {
      const Values more =
          level == 0 ? line.values(at)
                     : load_elements(levels_[level - 1].memory,
                                     line.dense_position(at, size(levels_[level - 1].count)),
                                     dtype_, width_, true);
      total.set(accumulator_.merged(total.get(), more));
    });
  }

  Accumulator accumulator_;
  DType dtype_;
  int width_;
  int64_t length_;
  std::vector<Level> levels_;
};

void sum_up(const Line& line, Type type) {
  const Variable total(convert(0, type));
  loop(0, line.length, 1, [&](Value at) {
    total.set(total.get() + line.value(at));
    line.write(at, {total.get()});
  });
}

/// A merge sort in which each element finds its own place, by searching the run that its own is
/// merged with. Every pass is the same kernel, between two scratch buffers of positions.
void add_sort(Assembly& assembly, const std::vector<Mapping>& stages, const Shape& shape,
              bool descending) {
  const int64_t items = shape.elements();
  const Region buffer = shape[1] > 2 ? assembly.scratch(2 * items * 8) : Region();
  for (int64_t run = 1, pass = 0; run == 1 || run < shape[1]; run *= 2, ++pass) {
    assembly.add_kernel_over("merge_runs", items, [&](Value item) {
      const Line line(stages, shape, shape[1], item);
      // As arguments even in a specialised kernel, so that the passes share one.
      const auto varying = [&](int64_t number) {
        return Kernel::current().argument(convert(number, line.length.type));
      };
      const Value width = varying(run);
      const Value spacing = size(shape[2]);
      const Value from = varying(pass % 2 * items) + item - line.along * spacing;
      const auto origin_of = [&](Value at) {
        return pass == 0 ? at
                         : convert(load({buffer, from + at * spacing, 8}, Type::i64, 1)[0],
                                   line.length.type);
      };
      const Value origin = origin_of(line.along);
      const Value own = line.value(origin);
      const Value is_second = (line.along & width) != 0;
      const Value other = (line.along ^ width) & -width;
      const Value left = line.length - other;
      const Value ahead =
          count_leading(select(left < width, left, width), varying(pass + 1), [&](Value at) {
            const Value theirs = line.value(origin_of(other + at));
            const auto precedes = [&](const Value& a, const Value& b) {
              const Value& low = descending ? b : a;
              const Value& high = descending ? a : b;
              return (low < high) | (is_nan(high) & !is_nan(low));
            };
            return select(is_second, !precedes(own, theirs), precedes(theirs, own));
          });
      const Value place = select(is_second, line.along - width, line.along) + ahead;
      if (2 * run >= shape[1]) return line.write(place, {origin});
      const Value to = varying((pass + 1) % 2 * items) + item + (place - line.along) * spacing;
      store({buffer, to, 8}, {convert(origin, Type::i64)});
    });
  }
}

}  // namespace

void add_indexing(Assembly& assembly, const Problem& problem) {
  const auto& work = std::get<Indexing>(problem.root);
  const Shape& shape = problem.prologues[0].shape;
  const Type type = type_for(problem.prologues[0].expr.dtype());
  std::vector<Mapping> stages = prologue_mappings(problem);
  stages.push_back(epilogue_mapping(problem));
  const auto moves_across = [](const Affine& form) { return form.steps[2] != 0; };
  const bool shares_positions =
      problem.prologues.size() > 1 && std::ranges::none_of(stages[1].forms, moves_across);
  const int width = shares_positions ? stages[0].natural_width(2, shape[2]) : 1;
  const auto add = [&](const char* name, int64_t count,
                       const std::function<void(const Line&)>& body) {
    assembly.add_kernel_over(name, shape[0] * count * shape[2] / width,
                             [&](Value item) { body(Line(stages, shape, count, item, width)); });
  };
  switch (work.kind) {
    case Indexing::Kind::gather: return add("gather", work.length, gather);
    case Indexing::Kind::segments: {
      Segments segments(work.reducer, problem.prologues[0].expr.dtype(), width, shape[1]);
      while (const int64_t count = segments.next_count()) {
        segments.add_level(assembly.scratch(segments.bytes_for(shape[0] * count * shape[2])));
        add("segment_runs", count, [&](const Line& line) { segments.merge_run(line); });
      }
      return add("segments", work.length, [&](const Line& line) { segments.reduce(line); });
    }
    case Indexing::Kind::scan:
      return add("running_sum", 1, [&](const Line& line) { sum_up(line, type); });
    case Indexing::Kind::argsort: return add_sort(assembly, stages, shape, work.descending);
  }
}

void add_slice_writer(Assembly& assembly, const Problem& problem) {
  const int axis = std::get<SliceUpdate>(problem.root).axis;
  const Shape& shape = problem.prologues[1].shape;
  const Mapping values = prologue_mapping(problem, 1), starts = prologue_mapping(problem, 2),
                result = epilogue_mapping(problem);
  assembly.add_kernel_over("slice_update", shape.elements(), [&](Value item) {
    const StageCode reader(values, Lanes()), finder(starts, Lanes()), writer(result, Lanes());
    const Value start = finder.evaluate(finder.at({0}), true)[0][0];
    when(is_within(start, size(problem.epilogue.shape[axis] - shape[axis] + 1)), [&] {
      Values indices = unravel(item, sizes({shape.begin(), shape.end()}));
      const LaneValues value = reader.evaluate(reader.at(indices), true);
      indices[axis] = indices[axis] + convert(start, Kernel::current().options().index_type);
      writer.write(writer.at(indices), true, value);
    });
  });
}

}  // namespace ferry::core::gpu
