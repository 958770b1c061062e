#include "backends/gpu/gemm/tma_epilogue.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/conv/stray_nans.hpp"
#include "backends/gpu/gemm/tma_operand.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int patch_rows = 16, patch_columns = 64;
/// A box has swizzled lines of 128 bytes, which TMA counts in 16-bit elements.
constexpr int line_bytes = 128, box_bytes = patch_rows * line_bytes, box_elements = line_bytes / 2;
/// A lane has two of every eight columns.
constexpr int pair_spacing = 8;
constexpr int pairs_in_row = patch_columns / pair_spacing, pairs_in_patch = 2 * pairs_in_row;

/// The one step by which the form goes through all the role's loops.
std::optional<int64_t> even_step(const Gemm& gemm, const Affine& form, Role role) {
  const std::vector<int> loops = gemm.loops_of(role);
  const auto breaks = [&](int outer, int inner) {
    return form.steps[outer] != form.steps[inner] * gemm.loops[inner].size;
  };
  if (std::ranges::adjacent_find(loops, breaks) != loops.end()) return {};
  return form.steps[loops.back()];
}

std::optional<EpilogueMatrices::Matrix> matrix_of(const Gemm& gemm, size_t operand) {
  const Affine& form = gemm.epilogue.forms[operand];
  const DType dtype = gemm.epilogue.operands[operand].dtype;
  const auto row = even_step(gemm, form, Role::row), batch = even_step(gemm, form, Role::batch);
  if (compute_type(dtype) != DType::f32 || even_step(gemm, form, Role::column) != 1 || !row ||
      !batch) {
    return {};
  }
  const int bytes = size_of(dtype);
  TensorMap map{gemm.epilogue.first_buffer + static_cast<int>(operand),
                form.start * bytes,
                {gemm.size(Role::column) * bytes / 2, gemm.size(Role::row)},
                {2, *row * bytes},
                {box_elements, patch_rows}};
  if (*batch != 0) {
    map.sizes.push_back(gemm.size(Role::batch));
    map.strides.push_back(*batch * bytes);
    map.box.push_back(1);
  }
  if (!is_aligned(map)) return {};
  return {{operand, map, bytes * patch_columns / line_bytes}};
}

/// After how many columns the form is back where it was, if that is within `most`; or else `most`.
int period_of(const Gemm& gemm, const Affine& form, int most) {
  int64_t period = gemm.size(Role::column);
  for (const int loop : gemm.loops_of(Role::column)) {
    if (form.steps[loop] != 0) break;
    period /= gemm.loops[loop].size;
  }
  return static_cast<int>(std::min<int64_t>(std::lcm(period, pair_spacing), most));
}

/// Does a lane that holds a sum hold its partner too?
bool holds_partners(const Gemm& gemm, const WarpShares& shares) {
  const int64_t distance = gemm.partner_distance();
  return distance <= 1 || (distance % pair_spacing == 0 && shares.columns % (2 * distance) == 0);
}

int bytes_of(const std::vector<EpilogueMatrices::Matrix>& matrices) {
  int bytes = 0;
  for (const auto& matrix : matrices) bytes += matrix.boxes * box_bytes;
  return bytes;
}

/// Where a lane's `ldmatrix` or `stmatrix` starts for four pairs of halves.
Value start_of_halves(Value lane, int first_pair) {
  return lane % patch_rows * line_bytes + ((lane / patch_rows + first_pair / 2) ^ lane % 8) * 16;
}

Value start_of_floats(Value lane, int pair) {
  const Value piece = (lane % 4 / 2 + pair % 8 / 2 * 2) ^ lane / 4;
  return lane / 4 * line_bytes + piece * 16 + lane % 2 * 8 +
         (pair / 8 * box_bytes + pair % 2 * 8 * line_bytes);
}

Place further(const Place& place, Value bytes) { return {place.region, place.index + bytes, 1}; }

}  // namespace

std::optional<EpilogueMatrices> EpilogueMatrices::of(const Gemm& gemm, const WarpShares& shares) {
  const Mapping& epilogue = gemm.epilogue;
  if (!epilogue.limits.empty() || shares.columns % patch_columns != 0 ||
      gemm.loops[gemm.loops_of(Role::column).back()].size % 2 != 0 ||
      gemm.size(Role::column) % pair_spacing != 0 || !holds_partners(gemm, shares)) {
    return {};
  }
  EpilogueMatrices found{.patches = shares.strips * shares.columns / patch_columns,
                         .registers = shares.strips * shares.columns / 2};
  for (size_t operand = 0; operand < epilogue.operands.size(); ++operand) {
    const auto moves_with = [&](Role role) {
      return even_step(gemm, epilogue.forms[operand], role) != 0;
    };
    const Operand& own = epilogue.operands[operand];
    const bool is_input = operand < epilogue.inputs;
    const bool is_line =
        is_input && (own.is_iota || !moves_with(Role::row) || !moves_with(Role::column));
    const std::optional<Matrix> matrix = is_line ? std::nullopt : matrix_of(gemm, operand);
    if (is_input && !is_line && !matrix && distinct_elements(own.layout) < own.shape().elements()) {
      const int period = period_of(gemm, epilogue.forms[operand], shares.columns);
      found.tables.push_back({operand, period});
      found.registers += shares.strips * period / pair_spacing * std::max(2, size_of(own.dtype));
      continue;
    }
    if (is_input && moves_with(Role::column))
      found.registers += own.is_iota ? 2 : pairs_in_patch * size_of(own.dtype) / 4;
    if (is_line) continue;
    if (!matrix) return {};
    (is_input ? found.inputs : found.outputs).push_back(*matrix);
  }
  return found;
}

int64_t EpilogueMatrices::staging_bytes() const {
  return input_slots * bytes_of(inputs) + output_slots * bytes_of(outputs);
}

int64_t TmaEpilogue::finishing_bytes(const Tiling& tiling, const Grid& grid,
                                     const WarpShares& shares) {
  if (grid.side == nullptr) return 0;
  return ColumnMerge::bytes(grid.side->accumulator(), shares.warps, tiling.tile.columns);
}

TmaEpilogue::TmaEpilogue(const Tiling& tiling, const Grid& grid, const WarpShares& shares,
                         const WarpSeat& seat, const EpilogueMatrices& matrices,
                         const Region& staging, const Signals& arrived)
    : tiling_(tiling),
      grid_(grid),
      shares_(shares),
      seat_(seat),
      matrices_(matrices),
      staging_(staging),
      arrived_(arrived),
      lane_(thread_index() % warp_threads) {
  for (const auto* list : {&matrices.inputs, &matrices.outputs}) {
    for (const Matrix& matrix : *list)
      maps_[matrix.operand] = Kernel::current().add_map(matrix.map);
  }
  for (int left = 0; grid.side != nullptr && left < shares.columns; left += pair_spacing)
    tallies_.emplace_back(grid.side->reduction(), 2);
}

// The patches of the same columns come one after the other, and share what is read for those.

Value TmaEpilogue::first_row(int patch) const {
  return seat_.first_row + patch % shares_.strips * shares_.strip_spacing;
}

Value TmaEpilogue::first_column(int patch) const {
  return seat_.first_column + patch / shares_.strips * patch_columns;
}

void TmaEpilogue::for_each_patch(
    bool of_inputs, Value number,
    const std::function<void(const Matrix&, const Place&)>& visit) const {
  const std::vector<Matrix>& matrices = of_inputs ? matrices_.inputs : matrices_.outputs;
  const Value slot = number % (of_inputs ? matrices_.input_slots : matrices_.output_slots);
  const Value own = seat_.warp * matrices_.staging_bytes() + slot * bytes_of(matrices);
  int64_t start =
      staging_.start + (of_inputs ? 0 : matrices_.input_slots * bytes_of(matrices_.inputs));
  for (const Matrix& matrix : matrices) {
    visit(matrix, {{staging_.buffer, start}, own, 1});
    start += matrix.boxes * box_bytes;
  }
}

Values TmaEpilogue::corner(const Block& block, const Matrix& matrix, int patch, int box) const {
  Values indices = {(block.first_column + first_column(patch)) * matrix.boxes + box * box_elements,
                    block.first_row + first_row(patch), block.batch};
  indices.resize(matrix.map.sizes.size());
  return indices;
}

Value TmaEpilogue::signal(Value number) const {
  return seat_.warp * matrices_.input_slots + number % matrices_.input_slots;
}

void TmaEpilogue::start_loading(const Block& block, int patch) const {
  if (patch >= matrices_.patches) return;
  const Value number = patches_before_.get() + patch;
  when(is_elected(), [&] {
    arrived_.announce_bytes(signal(number), bytes_of(matrices_.inputs));
    for_each_patch(true, number, [&](const Matrix& matrix, const Place& place) {
      for (int box = 0; box < matrix.boxes; ++box) {
        copy_box(further(place, box * box_bytes), maps_.at(matrix.operand),
                 corner(block, matrix, patch, box), {}, arrived_.place_of(signal(number)));
      }
    });
  });
}

void TmaEpilogue::prefetch(const Block& block) const {
  if (matrices_.inputs.empty()) return;
  for (int patch = 0; patch < matrices_.input_slots; ++patch) start_loading(block, patch);
  when(is_elected(), [&] {
    for (int patch = matrices_.input_slots; patch < matrices_.patches; ++patch) {
      for (const Matrix& matrix : matrices_.inputs) {
        for (int box = 0; box < matrix.boxes; ++box)
          prefetch_box(maps_.at(matrix.operand), corner(block, matrix, patch, box));
      }
    }
  });
}

std::vector<TmaEpilogue::Pairs> TmaEpilogue::take_inputs(const Block& block, int patch) const {
  std::vector<Pairs> inputs(tiling_.gemm.epilogue.inputs);
  if (matrices_.inputs.empty()) return inputs;
  const Value number = patches_before_.get() + patch;
  arrived_.wait(signal(number), number / matrices_.input_slots);
  for_each_patch(true, number, [&](const Matrix& matrix, const Place& place) {
    for (Pairs& pairs = inputs[matrix.operand]; pairs.size() < pairs_in_patch;) {
      const auto pair = static_cast<int>(pairs.size());
      if (matrix.boxes > 1) {
        pairs.push_back(load(further(place, start_of_floats(lane_, pair)), Type::f32, 2));
        continue;
      }
      const auto start = [&](Value lane) { return place.index + start_of_halves(lane, pair); };
      for (const Value& word : load_matrices(place.region, start, false)) pairs.push_back({word});
    }
  });
  // The slot is written again by TMA, which does not wait for loads that are under way.
  if (patch + matrices_.input_slots < matrices_.patches) publish_to_warpgroups();
  warp_barrier();
  start_loading(block, patch + matrices_.input_slots);
  return inputs;
}

std::vector<TmaEpilogue::Pairs> TmaEpilogue::read_tables(const EpilogueWriter& writer) const {
  std::vector<Pairs> all;
  for (const auto& [operand, period] : matrices_.tables) {
    for (int strip = 0; strip < shares_.strips; ++strip) {
      const EpilogueWriter::Line rows[] = {writer.row(first_row(strip) + lane_ / 4),
                                           writer.row(first_row(strip) + lane_ / 4 + 8)};
      Pairs& pairs = all.emplace_back();
      for (int left = 0; left < period; left += pair_spacing) {
        const EpilogueWriter::Line column = writer.column(first_column(0) + lane_ % 4 * 2 + left);
        for (const EpilogueWriter::Line& row : rows) {
          pairs.push_back(writer.code().fetch_one(operand, row.position + column.position,
                                                  row.exists & column.exists));
        }
      }
    }
  }
  return all;
}

void TmaEpilogue::add_tables(const std::vector<Pairs>& tables, int patch,
                             std::vector<Pairs>& inputs) const {
  for (size_t table = 0; table < matrices_.tables.size(); ++table) {
    const Pairs& period = tables[table * shares_.strips + patch % shares_.strips];
    const int first = patch / shares_.strips * pairs_in_patch;
    for (int pair = first; pair < first + pairs_in_patch; ++pair)
      inputs[matrices_.tables[table].operand].push_back(period[pair % period.size()]);
  }
}

LaneValues TmaEpilogue::roots_at(const Values& sums, int strip, int column, int half) const {
  const auto pair_at = [&](int left) {
    const auto first = sums.begin() + (strip * shares_.columns + left) / 2 + 2 * half;
    return Values(first, first + 2);
  };
  const Values own = pair_at(column);
  const auto distance = static_cast<int>(tiling_.gemm.partner_distance());
  if (distance <= 1) return {own, {own[1], own[0]}};
  return {own, pair_at(column / distance % 2 == 0 ? column + distance : column - distance)};
}

std::vector<TmaEpilogue::Pairs> TmaEpilogue::evaluate(
    const EpilogueWriter& writer, int patch, const Values& sums,
    const std::vector<StageCode::Fetched>& of_columns, const std::vector<Pairs>& inputs) const {
  const Mapping& mapping = tiling_.gemm.epilogue;
  const int strip = patch % shares_.strips, left = patch / shares_.strips * patch_columns;
  std::vector<Pairs> results(mapping.operands.size(), Pairs(pairs_in_patch));
  for (int half = 0; half < 2; ++half) {
    const EpilogueWriter::Line row = writer.row(first_row(patch) + lane_ / 4 + 8 * half);
    const StageCode::Fetched of_row = writer.fetch_row(row);
    for (int across = 0; across < pairs_in_row; ++across) {
      const int pair = 2 * across + half;
      StageCode::Fetched fetched = of_columns[across];
      for (size_t input = 0; input < fetched.size(); ++input) {
        if (fetched[input].empty())
          fetched[input] = inputs[input].empty() ? of_row[input] : inputs[input][pair];
      }
      fetched = writer.fetch(
          row, writer.column(first_column(patch) + lane_ % 4 * 2 + across * pair_spacing), fetched);
      const LaneValues found = writer.code().evaluate_fetched(
          fetched, roots_at(sums, strip, left + across * pair_spacing, half));
      for (const Matrix& matrix : matrices_.outputs) {
        const Values& values = found[matrix.operand - mapping.inputs];
        results[matrix.operand][pair] =
            matrix.boxes > 1 ? values : packed(values, mapping.operands[matrix.operand].dtype);
      }
      if (tallies_.empty()) continue;
      tallies_[left / pair_spacing + across].add(writer.code().side_elements(fetched, found),
                                                 row.exists, strip + half == 0);
    }
  }
  return results;
}

void TmaEpilogue::send_results(const Block& block, int patch,
                               const std::vector<Pairs>& results) const {
  const Value number = patches_before_.get() + patch;
  wait_for_stores(matrices_.output_slots - 1);
  warp_barrier();
  for_each_patch(false, number, [&](const Matrix& matrix, const Place& place) {
    const Pairs& pairs = results[matrix.operand];
    for (int pair = 0; pair < pairs_in_patch; ++pair) {
      if (matrix.boxes > 1) {
        store(further(place, start_of_floats(lane_, pair)), pairs[pair]);
      } else if (pair % 4 == 0) {
        store_matrices(
            further(place, start_of_halves(lane_, pair)),
            {pairs[pair][0], pairs[pair + 1][0], pairs[pair + 2][0], pairs[pair + 3][0]});
      }
    }
  });
  publish_to_warpgroups();
  warp_barrier();
  when(is_elected(), [&] {
    for_each_patch(false, number, [&](const Matrix& matrix, const Place& place) {
      for (int box = 0; box < matrix.boxes; ++box) {
        store_box(maps_.at(matrix.operand), corner(block, matrix, patch, box),
                  further(place, box * box_bytes));
      }
    });
    commit_stores();
  });
}

void TmaEpilogue::write(const Block& block, const std::function<Values()>& await_sums) const {
  const EpilogueWriter writer(block, {tiling_.gemm.loops_of(Role::column).back(), 2}, {});
  const auto fetch_columns = [&](int patch) {
    std::vector<StageCode::Fetched> all;
    for (int left = 0; left < patch_columns; left += pair_spacing)
      all.push_back(writer.fetch_column(writer.column(first_column(patch) + lane_ % 4 * 2 + left)));
    return all;
  };
  std::vector<StageCode::Fetched> of_columns = fetch_columns(0);
  const std::vector<Pairs> tables = read_tables(writer);
  const Values sums = without_stray_nans(block, shares_, seat_, await_sums());
  for (int patch = 0; patch < matrices_.patches; ++patch) {
    std::vector<Pairs> inputs = take_inputs(block, patch);
    add_tables(tables, patch, inputs);
    const std::vector<Pairs> results = evaluate(writer, patch, sums, of_columns, inputs);
    const int next = patch + 1;
    if (next < matrices_.patches && next % shares_.strips == 0) of_columns = fetch_columns(next);
    send_results(block, patch, results);
  }
  patches_before_.set(patches_before_.get() + matrices_.patches);
}

void TmaEpilogue::finish(const Region& memory, const std::function<void()>& synchronise) const {
  wait_for_stores(0);
  if (grid_.side == nullptr) return;
  const ColumnMerge merge{grid_.side->accumulator(), memory, shares_.warps, tiling_.tile.columns};
  synchronise();
  for (int pair = 0; pair < std::ssize(tallies_); ++pair) {
    for (int lane = 0; lane < 2; ++lane) {
      const Values state =
          merge.accumulator.across_warp(tallies_[pair].lane(lane), 4, warp_threads);
      when(lane_ < 4,
           [&] { merge.offer(seat_.warp, lane_ * 2 + (pair * pair_spacing + lane), state); });
    }
  }
  synchronise();
  leave_side_row(tiling_, grid_, merge, seat_.warp * warp_threads + lane_,
                 shares_.warps * warp_threads);
}

}  // namespace ferry::core::gpu
