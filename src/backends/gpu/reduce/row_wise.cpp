#include "backends/gpu/reduce/row_wise.hpp"

#include <algorithm>
#include <map>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/reduce/row_chain.hpp"
#include "backends/gpu/reduce/row_team.hpp"
#include "backends/gpu/reduce/side_reduction.hpp"
#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

using Link = RowChain::Link;
using Parts = std::vector<Accumulator::Part>;

/// The pieces that a thread reads before it uses any, so that their loads are in flight together.
constexpr int pieces_in_flight = 3, pieces_in_flight_to_cache = 7;

/// One thread's work on one row.
class Row {
 public:
  Row(const RowChain& chain, Value block)
      : chain_(chain),
        team_(chain.team),
        member_(thread_index() % chain.team),
        length_(size(chain.length)) {
    std::vector<int64_t> kept(chain.shape.begin(), chain.shape.end());
    kept[chain.axis] = 1;
    const Value row = block * chain.rows_in_block() + thread_index() / chain.team;
    exists_ = is_specialised() && chain.rows % chain.rows_in_block() == 0 ? Value(true)
                                                                          : row < size(chain.rows);
    indices_ = unravel(row, sizes(kept));
    indices_[chain.axis] = 0;
  }

  /// `column_sums` has a lane's for each held piece, by reducer.
  void print(const std::vector<Variables>& column_sums) {
    if (chain_.held_pieces > 0) {
      for (const Link& link : chain_.links) hold_inputs(link.elements);
      if (chain_.column_sums) hold_inputs(chain_.column_sums->elements);
    }
    for (const Link& link : chain_.links) link.reduction != nullptr ? reduce(link) : map(link);
    if (!chain_.column_sums) return;
    add_to_columns(column_sums);
    team_.end_row();
  }

 private:
  struct Piece {
    Value index, exists;  ///< Within the row.
    Position position;
    StageCode::Fetched fetched;
    int held = -1;
  };
  using Use = std::function<void(const Piece&)>;

  static bool is_specialised() { return Kernel::current().options().specialised; }

  Piece piece_at(const StageCode& code, Value first, bool is_whole) const {
    const Value index = first + member_ * chain_.lanes.width;
    return {index, is_whole ? Value(true) : index < length_,
            code.at(indices_) + code.travel({chain_.axis}, {index}),
            StageCode::Fetched(code.mapping().inputs)};
  }

  Piece held_piece(const StageCode& code, int number) const {
    const int first = number * chain_.stride();
    Piece piece =
        piece_at(code, first, is_specialised() && first + chain_.stride() <= chain_.length);
    piece.held = number;
    return piece;
  }

  /// All of a row's loads come first, so that they are in flight together. What is the same for
  /// every row is in the cache, and would only take up registers.
  void hold_inputs(const Mapping& mapping) {
    const StageCode code(mapping, chain_.lanes);
    for (size_t input = 0; input < mapping.inputs; ++input) {
      const int origin = chain_.origin(mapping, input);
      const Operand& operand = mapping.operands[input];
      const bool moves = mapping.forms[input].steps[chain_.axis] != 0;
      const bool is_common = moves && distinct_elements(operand.layout) == chain_.length;
      if (operand.is_iota || chain_.written.contains(origin) || held_.contains(origin) ||
          (is_common && chain_.held_pieces > 2)) {
        continue;
      }
      std::vector<Values>& pieces = held_[origin];
      for (int number = 0; number < chain_.held_pieces; ++number) {
        const Piece piece = held_piece(code, number);
        pieces.push_back(
            moves || number == 0
                ? code.fetch_one(input, piece.position, moves ? exists_ & piece.exists : exists_)
                : pieces[0]);
      }
    }
  }

  /// Fills in the inputs that are results of earlier reductions.
  void recall_results(const StageCode& code, int lanes, StageCode::Fetched& fetched) const {
    for (size_t input = 0; input < fetched.size(); ++input) {
      const auto found = results_.find(chain_.origin(code.mapping(), input));
      if (found != results_.end())
        fetched[input] = code.as_fetched(input, Values(lanes, found->second));
    }
  }

  void for_each_piece(const StageCode& code, const Use& use) {
    if (chain_.held_pieces == 0) return stream(code, use);
    for (int number = 0; number < chain_.held_pieces; ++number) {
      Piece piece = held_piece(code, number);
      recall_results(code, chain_.lanes.width, piece.fetched);
      for (size_t input = 0; input < piece.fetched.size(); ++input) {
        const auto found = held_.find(chain_.origin(code.mapping(), input));
        if (found != held_.end()) piece.fetched[input] = found->second[number];
      }
      piece.fetched = code.fetch(piece.position, exists_ & piece.exists, piece.fetched);
      use(piece);
    }
  }

  void stream(const StageCode& code, const Use& use) {
    const Mapping& mapping = code.mapping();
    std::optional<size_t> cached;
    for (size_t input = 0; input < mapping.inputs; ++input) {
      if (chain_.origin(mapping, input) == chain_.cached) cached = input;
    }
    const bool fills_cache = cached && !cache_;
    const DType dtype = cached ? mapping.operands[*cached].dtype : DType::f32;
    if (fills_cache)
      cache_ = Kernel::current().allocate_shared(chain_.rows_in_block() * chain_.length *
                                                 size_of(dtype));
    const auto in_cache = [&](const Piece& piece) {
      return convert(thread_index() / chain_.team * length_ + piece.index, Type::i32);
    };

    int64_t together = fills_cache ? pieces_in_flight_to_cache : pieces_in_flight;
    if (is_specialised()) together = std::min(together, ceil_div(chain_.length, chain_.stride()));
    if (Kernel::current().target().compiles_slowly) together = 1;
    const bool fills_all = is_specialised() && chain_.length % (chain_.stride() * together) == 0;
    StageCode::Fetched still(mapping.inputs);
    recall_results(code, chain_.lanes.width, still);
    still = code.fetch_still(code.at(indices_), exists_, {chain_.axis}, still);
    loop(0, length_, chain_.stride() * together, [&](Value first) {
      std::vector<Piece> pieces;
      for (int number = 0; number < together; ++number) {
        Piece& piece =
            pieces.emplace_back(piece_at(code, first + number * chain_.stride(), fills_all));
        piece.fetched = still;
        if (cached && !fills_cache)
          piece.fetched[*cached] =
              load_words(*cache_, in_cache(piece), dtype, chain_.lanes.width, piece.exists);
        piece.fetched = code.fetch(piece.position, exists_ & piece.exists, piece.fetched);
      }
      for (const Piece& piece : pieces) {
        if (fills_cache)
          store_words(*cache_, in_cache(piece), dtype, piece.fetched[*cached], piece.exists);
        use(piece);
      }
    });
  }

  void map(const Link& link) {
    const Mapping& mapping = link.elements;
    const StageCode code(mapping, chain_.lanes);
    for_each_piece(code, [&](const Piece& piece) {
      const LaneValues results = code.evaluate_fetched(piece.fetched);
      code.write_results(piece.position, exists_ & piece.exists, results);
      for (size_t output = mapping.inputs; output < mapping.operands.size(); ++output) {
        if (piece.held < 0 || !chain_.repeated.contains(chain_.origin(mapping, output))) continue;
        held_[chain_.origin(mapping, output)].push_back(
            code.as_fetched(output, results[output - mapping.inputs]));
      }
    });
  }

  /// Every member works out the results, so that none has to wait for another's.
  void reduce(const Link& link) {
    const std::vector<Reducer>& reducers = link.reduction->reducers;
    Parts parts;
    for (const Reducer reducer : reducers)
      parts.push_back(
          {reducer, type_for(link.elements.expr->dtype(static_cast<int>(parts.size())))});
    const StageCode code(link.elements, chain_.lanes), writer(link.results, {});
    const Position position = writer.at(indices_);
    StageCode::Fetched fetched(link.results.inputs);
    recall_results(writer, 1, fetched);
    fetched = writer.fetch(position, exists_, fetched);
    const bool takes_moments = chain_.held_pieces > 0 &&
                               std::ranges::none_of(reducers, picks_an_element) &&
                               std::ranges::count(reducers, Reducer::variance) > 0;
    const LaneValues results = writer.evaluate_fetched(
        fetched, takes_moments ? moments(parts, code) : merged_piece_by_piece(parts, code));
    writer.write_results(position, exists_ & (member_ == 0), results);
    for (size_t i = 0; i < results.size(); ++i)
      results_[chain_.origin(link.results, link.results.inputs + i)] = results[i][0];
  }

  LaneValues merged_piece_by_piece(const Parts& parts, const StageCode& code) {
    const int width = chain_.lanes.width;
    const Accumulator per_lane(parts, width, Type::i32), whole = per_lane.with_lanes(1);
    const Variables total(whole.empty());
    for_each_piece(code, [&](const Piece& piece) {
      Values positions;
      for (int lane = 0; lane < width; ++lane) positions.push_back(piece.index + lane);
      const Values all = per_lane.single(code.evaluate_fetched(piece.fetched), positions);
      std::vector<Values> states;
      states.reserve(width);
      for (int lane = 0; lane < width; ++lane) states.push_back(per_lane.lane_of(all, lane));
      for (size_t half = states.size() / 2; half > 0; half /= 2) {
        for (size_t i = 0; i < half; ++i) states[i] = whole.merged(states[i], states[i + half]);
      }
      when(piece.exists, [&] { total.set(whole.merged(total.get(), states[0])); });
    });
    return whole.results(team_.merged(whole, total.get()), length_);
  }

  /// With the row in registers, a variance is the mean and then the squares about it, which spares
  /// the divisions of merging.
  LaneValues moments(const Parts& parts, const StageCode& code) {
    std::vector<std::pair<Value, LaneValues>> pieces;
    for_each_piece(code, [&](const Piece& piece) {
      pieces.emplace_back(piece.exists, code.evaluate_fetched(piece.fetched));
    });
    const auto sum_of = [&](size_t part, const std::function<Value(Value)>& term) {
      Value sum;
      for (const auto& [exists, elements] : pieces) {
        Value own;
        for (const Value& x : elements[part])
          own = &x == elements[part].data() ? term(x) : own + term(x);
        sum = &exists == &pieces[0].first ? select(exists, own, 0) : sum + select(exists, own, 0);
      }
      return team_.merged(Accumulator({{Reducer::sum, parts[part].type}}, 1, Type::i32), {sum})[0];
    };
    LaneValues results;
    std::map<int, Value> sums;
    for (size_t part = 0; part < parts.size(); ++part) {
      const int element = code.mapping().expr->results[part];
      if (!sums.contains(element)) sums[element] = sum_of(part, std::identity());
      Value result = sums[element];
      const Value count = convert(length_, parts[part].type);
      if (parts[part].reducer != Reducer::sum) result = result / count;
      if (parts[part].reducer == Reducer::variance)
        result = sum_of(part, [&](Value x) { return (x - result) * (x - result); }) / count;
      results.push_back({result});
    }
    return results;
  }

  void add_to_columns(const std::vector<Variables>& sums) {
    const StageCode code(chain_.column_sums->elements, chain_.lanes);
    LaneValues terms(sums.size());
    for_each_piece(code, [&](const Piece& piece) {
      const LaneValues found = code.evaluate_fetched(piece.fetched);
      for (size_t part = 0; part < sums.size(); ++part) extend(terms[part], found[part]);
    });
    when(exists_, [&] {
      for (size_t part = 0; part < sums.size(); ++part) {
        Values totals = sums[part].get();
        for (size_t i = 0; i < totals.size(); ++i) totals[i] = totals[i] + terms[part][i];
        sums[part].set(totals);
      }
    });
  }

  const RowChain& chain_;
  RowTeam team_;
  Value member_, length_, exists_;
  Values indices_;  ///< Of the row's first element.
  // By origin.
  std::map<int, std::vector<Values>> held_;  ///< For each piece, as it was fetched.
  std::map<int, Value> results_;
  std::optional<Region> cache_;
};

/// A block takes row after row, and leaves one row of sums.
void print_with_column_sums(const RowChain& chain, const SideReducer& side) {
  const int width = chain.lanes.width, elements = chain.held_pieces * width;
  std::vector<Variables> sums;
  for (size_t part = 0; part < chain.column_sums->reduction->reducers.size(); ++part)
    sums.emplace_back(Values(elements, convert(0, Type::f32)));
  const Value turns = tile_count(ceil_div(chain.rows, chain.rows_in_block()));
  loop(block_index(), turns, tile_count(chain.blocks),
       [&](Value turn) { Row(chain, turns - 1 - turn).print(sums); });

  const Accumulator one({{Reducer::sum, Type::f32}}, 1, Type::i32);
  const int columns = elements * chain.team;
  const ColumnMerge merge{
      one,
      Kernel::current().allocate_shared(ColumnMerge::bytes(one, chain.rows_in_block(), columns)),
      chain.rows_in_block(), columns};
  const Value thread = thread_index();
  for (size_t part = 0; part < sums.size(); ++part) {
    const Values own = sums[part].get();
    if (part > 0) barrier();
    for (int i = 0; i < elements; ++i) {
      merge.offer(thread / chain.team,
                  thread % chain.team * width + (i / width * chain.stride() + i % width), {own[i]});
    }
    barrier();
    merge.collect(thread, chain.threads, [&](Value column, const Values& state) {
      side.put(block_index(), column, state, part);
    });
  }
}

}  // namespace

void add_rows(Assembly& assembly, std::span<const Problem> problems) {
  const RowChain chain(assembly, problems);
  if (!chain.column_sums) {
    return assembly.add_kernel("row_wise", chain.blocks, chain.threads,
                               [&] { Row(chain, block_index_from_end()).print({}); });
  }
  SideReducer side(assembly, problems.back(), chain.column_sums->results.first_buffer);
  side.reserve(chain.blocks);
  assembly.add_kernel("row_wise", chain.blocks, chain.threads,
                      [&] { print_with_column_sums(chain, side); });
  side.add_last_kernel();
}

}  // namespace ferry::core::gpu
