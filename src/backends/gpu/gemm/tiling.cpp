#include "backends/gpu/gemm/tiling.hpp"

#include <algorithm>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"
#include "ferry/error.hpp"

namespace ferry::core::gpu {
namespace {

Lanes lanes_of(const Gemm& gemm, const Mapping& mapping, Role role, int most) {
  const int loop = gemm.loops_of(role).back();
  return {loop, std::min(most, mapping.natural_width(loop, gemm.loops[loop].size))};
}

}  // namespace

Tiling::Tiling(const Gemm& gemm, Tile tile, int64_t wanted_split_k)
    : gemm(gemm),
      tile(tile),
      row_tiles(ceil_div(gemm.size(Role::row), tile.rows)),
      column_tiles(ceil_div(gemm.size(Role::column), tile.columns)) {
  const int64_t steps = ceil_div(gemm.size(Role::k), tile.k);
  steps_per_split = ceil_div(steps, wanted_split_k);
  split_k = ceil_div(steps, steps_per_split);
  constexpr int64_t cached_bytes = 8 << 20, narrowest_band = 8;
  const int64_t tile_bytes = tile.columns * steps_per_split * tile.k * size_of(gemm.dtype);
  const int64_t fitting = std::max(narrowest_band, cached_bytes / tile_bytes / 2 * 2);
  // A block that gathers a side reduction has to keep to its columns.
  if (column_tiles > 2 * fitting && row_tiles > 1 && gemm.epilogue.side_elements == nullptr)
    band = fitting;
  interleaves_batch = band == 0 && gemm.size(Role::batch) > 1 && row_tiles > 1 &&
                      gemm.left.pace(gemm.loops_of(Role::batch).back()) <
                          gemm.left.pace(gemm.loops_of(Role::row).back());
}

Lanes Tiling::result_lanes(int most) const {
  return lanes_of(gemm, gemm.epilogue, Role::column, most);
}

OperandOrder::OperandOrder(const Gemm& gemm, Role role, int most_lanes)
    : mapping(role == Role::row ? gemm.left : gemm.right),
      is_k_major(mapping.pace(gemm.loops_of(Role::k).back()) <=
                 mapping.pace(gemm.loops_of(role).back())),
      lanes(lanes_of(gemm, mapping, is_k_major ? Role::k : role, most_lanes)) {}

int64_t Tiling::blocks_in_columns(int64_t most) const {
  return std::max<int64_t>(1, std::min(tiles(), most) / column_tiles) * column_tiles;
}

Grid::Grid(const Tiling& tiling, int64_t blocks, SideReducer* side) : blocks(blocks), side(side) {
  if (side != nullptr) first_side_row = side->reserve(blocks / tiling.column_tiles);
}

void add_tiled_kernels(Assembly& assembly, const Tiling& tiling, Grid grid, const char* name,
                       int threads, const std::function<void(const Grid&)>& body) {
  const Gemm& gemm = tiling.gemm;
  if (tiling.split_k > 1) {
    const int64_t results = gemm.size(Role::batch) * gemm.size(Role::row) * gemm.size(Role::column);
    grid.partials = assembly.scratch(tiling.split_k * results * size_of(compute_type(gemm.dtype)));
  }
  assembly.add_kernel(name, grid.blocks, threads, [&] { body(grid); });
  if (grid.partials) add_partial_sums(assembly, gemm, *grid.partials, tiling.split_k);
}

RoleIndex::RoleIndex(const Gemm& gemm, Role role, int64_t tile, int64_t tiles)
    : gemm_(gemm),
      loops_(gemm.loops_of(role)),
      size_(gpu::size(gemm.size(role))),
      can_overrun_(!Kernel::current().options().specialised ||
                   gemm.size(role) % (tile * tiles) != 0),
      separates_(loops_.size() == 1 || gemm.loops[loops_.back()].size % tile == 0) {
  for (const int loop : loops_) loop_sizes_.push_back(gpu::size(gemm.loops[loop].size));
}

Position RoleIndex::travel(const StageCode& code, Value index) const {
  Position position = code.travel(loops_, unravel(index, loop_sizes_));
  // A form that steps evenly through all the loops has no need of the divisions.
  const Position even = travel_within(code, index);
  for (size_t form = 0; form < position.forms.size(); ++form) {
    const std::vector<int64_t>& steps = code.mapping().forms[form].steps;
    const auto breaks = [&](int outer, int inner) {
      return steps[outer] != steps[inner] * gemm_.loops[inner].size;
    };
    if (std::adjacent_find(loops_.begin(), loops_.end(), breaks) == loops_.end()) {
      position.forms[form] = even.forms[form];
    }
  }
  return position;
}

Block::Block(const Tiling& tiling, Value number)
    : tiling(tiling),
      batches(tiling.gemm, Role::batch, 1),
      rows(tiling.gemm, Role::row, tiling.tile.rows),
      columns(tiling.gemm, Role::column, tiling.tile.columns),
      k_indices(tiling.gemm, Role::k, tiling.tile.k, tiling.steps_per_split),
      steps(size(tiling.steps_per_split)) {
  // Blocks that run together share rows, which are the larger operand as a rule.
  const int stack = tiling.stacks_pairs ? 2 : 1;
  const Value row_tiles = tile_count(tiling.row_tiles / stack),
              column_tiles = tile_count(tiling.column_tiles);
  Values counts = {1, size(tiling.split_k), batches.size(), row_tiles, column_tiles};
  if (tiling.interleaves_batch) std::swap(counts[2], counts[3]);
  Values place = unravel(number / stack, counts);
  if (tiling.interleaves_batch) std::swap(place[2], place[3]);
  if (tiling.band > 0) {
    const auto narrow = [](Value x) { return convert(x, Type::i32); };
    const Value band = narrow(tile_count(tiling.band));
    const Values outer =
        unravel(narrow(place[3] * column_tiles + place[4]), {1, narrow(row_tiles) * band});
    const Values inner =
        unravel(outer[1], {1, smaller(band, narrow(column_tiles) - outer[0] * band)});
    place[3] = convert(inner[0], place[3].type);
    place[4] = convert(outer[0] * band + inner[1], place[4].type);
  }
  split = place[1];
  batch = place[2];
  first_row = (place[3] * stack + number % stack) * tiling.tile.rows;
  first_column = place[4] * tiling.tile.columns;
  first_k = split * steps * tiling.tile.k;
}

OperandLoader::OperandLoader(const Block& block, Role role, int threads, int most_lanes)
    : block_(block),
      order_(block.tiling.gemm, role, most_lanes),
      code_(order_.mapping, order_.lanes) {
  const Tile& tile = block.tiling.tile;
  const int outers = role == Role::row ? tile.rows : tile.columns;
  const int per_line = (is_k_major() ? tile.k : outers) / width();
  const int lines = is_k_major() ? outers : tile.k;
  const RoleIndex& outer_index = role == Role::row ? block.rows : block.columns;
  const Position origin = code_.origin() + block.batches.travel(code_, block.batch);
  const Value thread = thread_index();
  // Where a line's pieces divide the block, a thread keeps its place in every line, and the
  // compiler has that much less to work out.
  const bool keeps_place = threads % per_line == 0;
  const Value first_line = thread / per_line;
  const Value first_place = thread % per_line * width();
  for (int first = 0; first < lines * per_line; first += threads) {
    const Value line = keeps_place ? first_line + first / per_line : (thread + first) / per_line;
    const Value place = keeps_place ? first_place : (thread + first) % per_line * width();
    const Piece piece{is_k_major() ? line : place, is_k_major() ? place : line,
                      first + threads <= lines * per_line ? Value(true) : line < lines,
                      keeps_place ? first / per_line : -1};
    const Value outer = (role == Role::row ? block.first_row : block.first_column) + piece.outer;
    Position position = origin + outer_index.travel(code_, outer);
    if (block.k_indices.travel_separates())
      position = position + block.k_indices.travel_within(code_, piece.k);
    pieces_.push_back(piece);
    fixed_.push_back({position, piece.is_in_tile & outer_index.contains(outer)});
  }
}

std::vector<OperandLoader::Source> OperandLoader::sources(Value step) const {
  const RoleIndex& k_indices = block_.k_indices;
  const Value first = block_.first_k + step * block_.tiling.tile.k;
  const Value exists = step < block_.steps;
  const Position shared =
      k_indices.travel_separates() ? k_indices.travel(code_, first) : Position();
  std::vector<Source> result;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Value k = first + pieces_[i].k;
    result.push_back(
        {fixed_[i].position + (k_indices.travel_separates() ? shared : k_indices.travel(code_, k)),
         exists & fixed_[i].guard & k_indices.contains(k)});
  }
  return result;
}

EpilogueWriter::EpilogueWriter(const Block& block, Lanes lanes, std::optional<Region> partials)
    : block_(block),
      code_(block.tiling.gemm.epilogue, lanes),
      partials_(partials),
      origin_(code_.origin() + block.batches.travel(code_, block.batch)) {}

EpilogueWriter::Line EpilogueWriter::row(Value within_tile) const {
  const Value index = block_.first_row + within_tile;
  return {index, block_.rows.contains(index), origin_ + block_.rows.travel(code_, index)};
}

EpilogueWriter::Line EpilogueWriter::column(Value within_tile) const {
  const Value index = block_.first_column + within_tile;
  return {index, block_.columns.contains(index), block_.columns.travel(code_, index)};
}

StageCode::Fetched EpilogueWriter::fetch_column(const Line& column) const {
  const auto is_limited = [&](int loop) { return code_.mapping().limits_move_with(loop); };
  if (partials_ || std::ranges::any_of(block_.tiling.gemm.loops_of(Role::column), is_limited))
    return {};
  return code_.fetch_still(origin_ + column.position, column.exists,
                           block_.tiling.gemm.loops_of(Role::row));
}

StageCode::Fetched EpilogueWriter::fetch_row(const Line& row) const {
  return code_.fetch_still(row.position, row.exists, block_.tiling.gemm.loops_of(Role::column));
}

StageCode::Fetched EpilogueWriter::fetch(const Line& row, const Line& column,
                                         const StageCode::Fetched& of_column) const {
  if (partials_) return {};
  const Position position = row.position + column.position;
  return code_.fetch(position, code_.is_inside(position, row.exists & column.exists), of_column);
}

void EpilogueWriter::prefetch(const Line& row, const Line& column) const {
  const Mapping& mapping = code_.mapping();
  const Position position = row.position + column.position;
  for (size_t input = 0; !partials_ && input < mapping.inputs; ++input) {
    const Operand& operand = mapping.operands[input];
    if (operand.is_iota || distinct_elements(operand.layout) < operand.shape().elements()) continue;
    gpu::prefetch({{mapping.first_buffer + static_cast<int>(input)},
                   position.forms[input],
                   size_of(operand.dtype)},
                  code_.is_inside(position, row.exists & column.exists));
  }
}

LaneValues EpilogueWriter::write(const Line& row, const Line& column,
                                 const StageCode::Fetched& fetched, const Values& values,
                                 const Values& partners) const {
  if (wants_partners() && partners.empty())
    throw DeviceError("it needs an epilogue whose partners lie together in its tiles");
  const Value guard = row.exists & column.exists;
  if (!partials_) {
    const Position position = row.position + column.position;
    return code_.write_fetched(position, code_.is_inside(position, guard), fetched,
                               {values, partners});
  }
  const Value matrix = block_.split * block_.batches.size() + block_.batch;
  store_elements(*partials_,
                 (matrix * block_.rows.size() + row.index) * block_.columns.size() + column.index,
                 compute_type(block_.tiling.gemm.dtype), values, guard);
  return {};
}

}  // namespace ferry::core::gpu
