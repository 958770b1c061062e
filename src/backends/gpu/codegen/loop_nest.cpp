#include "backends/gpu/codegen/loop_nest.hpp"

#include <algorithm>

#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

Affine affine_form(const Layout& layout, const std::vector<Coordinate>& coordinates) {
  if (coordinates.empty()) return {layout.offset, {layout.strides.begin(), layout.strides.end()}};
  Affine address{layout.offset, loop_strides(coordinates, layout)};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    address.start += coordinates[axis].start * layout.strides[axis];
  }
  return address;
}

Mapping mapping_of(const Stage& stage, int first_buffer, const std::vector<Operand>& outputs,
                   const std::vector<Coordinate>& coordinates) {
  Mapping mapping{&stage.expr, first_buffer, stage.inputs.size(), stage.inputs};
  extend(mapping.operands, outputs);
  for (const Operand& operand : mapping.operands) {
    mapping.forms.push_back(affine_form(operand.layout, coordinates));
  }
  mapping.coordinates = coordinates;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    if (!coordinates[axis].can_leave) continue;
    mapping.forms.push_back({coordinates[axis].start, coordinates[axis].steps});
    mapping.limits.push_back(stage.shape[static_cast<int>(axis)]);
  }
  return mapping;
}

bool has_side_in_f32(const Problem& problem) {
  if (!problem.side || problem.side->factor) return false;
  const Expr& elements = problem.side->elements;
  return std::ranges::all_of(elements.results, [&](int result) {
    return compute_type(elements.code[result].dtype) == DType::f32;
  });
}

std::optional<Role> side_role_of(const Problem& problem, const Contraction& contraction) {
  if (!has_side_in_f32(problem)) return {};
  const int64_t kept = problem.side->epilogue.shape.elements();
  for (int axis = 0; axis < problem.epilogue.shape.rank(); ++axis) {
    if (kept == 1 || problem.side->epilogue.shape[axis] != kept) continue;
    for (size_t loop = 0; loop < contraction.loops.size(); ++loop) {
      const auto [role, size] = contraction.loops[loop];
      if (contraction.result[axis].steps[loop] == 1 && size == kept &&
          contraction.size(role) == kept)
        return role;
    }
  }
  return {};
}

Role opposite(Role role) {
  if (role == Role::row) return Role::column;
  return role == Role::column ? Role::row : role;
}

}  // namespace

bool Affine::runs_along(int loop, int width) const {
  for (size_t other = 0; other < steps.size(); ++other) {
    if (other == loop ? steps[other] != 1 : steps[other] % width != 0) return false;
  }
  return start % width == 0;
}

std::vector<std::vector<int64_t>> offsets_within(const std::vector<int64_t>& extents) {
  std::vector<std::vector<int64_t>> all = {std::vector<int64_t>(extents.size())};
  for (size_t loop = 0; loop < extents.size(); ++loop) {
    std::vector<std::vector<int64_t>> longer;
    for (std::vector<int64_t> offset : all) {
      for (offset[loop] = 0; offset[loop] < extents[loop]; ++offset[loop]) longer.push_back(offset);
    }
    all = std::move(longer);
  }
  return all;
}

const Affine* Mapping::dominant() const {
  return operands.empty() ? nullptr : &forms[dominant_operand(operands) - operands.data()];
}

bool Mapping::limits_move_with(int loop) const {
  return std::any_of(forms.begin() + static_cast<int>(operands.size()), forms.end(),
                     [&](const Affine& form) { return form.steps[loop] != 0; });
}

int64_t Mapping::pace(int loop) const {
  const Affine* address = dominant();
  return address != nullptr && address->steps[loop] != 0 ? std::abs(address->steps[loop])
                                                         : INT64_MAX;
}

std::vector<int> Mapping::in_memory_order(std::vector<int> loops) const {
  std::stable_sort(loops.begin(), loops.end(), [&](int a, int b) { return pace(a) > pace(b); });
  return loops;
}

int Mapping::natural_width(int loop, int64_t loop_size) const {
  if (operands.empty() || limits_move_with(loop)) return 1;
  const Affine& address = *dominant();
  int width = std::min(8, 16 / size_of(operands[&address - forms.data()].dtype));
  while (width > 1 && (loop_size % width != 0 || !address.runs_along(loop, width))) width /= 2;
  return width;
}

Mapping stage_mapping(const Stage& stage, int first_buffer) {
  return mapping_of(stage, first_buffer, {}, {});
}

Mapping prologue_mapping(const Problem& problem, size_t stage,
                         const std::vector<Coordinate>& coordinates) {
  return mapping_of(problem.prologues[stage], problem.first_buffer(stage), {}, coordinates);
}

std::vector<Mapping> prologue_mappings(const Problem& problem) {
  std::vector<Mapping> mappings;
  mappings.reserve(problem.prologues.size());
  for (size_t stage = 0; stage < problem.prologues.size(); ++stage)
    mappings.push_back(prologue_mapping(problem, stage));
  return mappings;
}

Mapping epilogue_mapping(const Problem& problem, const std::vector<Coordinate>& coordinates) {
  Mapping mapping = mapping_of(problem.epilogue, problem.first_buffer(problem.prologues.size()),
                               problem.outputs, coordinates);
  if (problem.side && !problem.side->factor) mapping.side_elements = &problem.side->elements;
  return mapping;
}

Gemm::Gemm(const Problem& problem, const Contraction& contraction)
    : unjoined_loops(contraction.loops),
      side_role(side_role_of(problem, contraction)),
      left(prologue_mapping(problem, contraction.left_stage, contraction.left)),
      right(prologue_mapping(problem, contraction.right_stage, contraction.right)),
      epilogue(epilogue_mapping(problem, contraction.result)),
      dtype(problem.prologues[0].expr.dtype()) {
  if (problem.side && problem.side->factor)
    summed_role = *problem.side->factor == 0 ? Role::row : Role::column;
  std::vector<Affine*> forms;
  for (Mapping* mapping : {&left, &right, &epilogue}) {
    for (Affine& form : mapping->forms) forms.push_back(&form);
  }
  // Each loop costs a division, so neighbours that act as one are joined. `origins` names the
  // contraction's loop whose steps each new one has.
  std::vector<int> origins;
  for (const Role role : {Role::batch, Role::row, Role::column, Role::k}) {
    loops.push_back({role, 1});
    origins.push_back(-1);
    for (size_t loop = 0; loop < contraction.loops.size(); ++loop) {
      const int64_t size = contraction.loops[loop].size;
      if (contraction.loops[loop].role != role || size == 1) continue;
      const auto continues = [&](const Affine* form) {
        return form->steps[origins.back()] == form->steps[loop] * size;
      };
      const bool is_of_partners = contraction.partner_loop == static_cast<int>(loop);
      if (origins.back() >= 0 && (is_of_partners || contraction.partner_loop == origins.back() ||
                                  !std::all_of(forms.begin(), forms.end(), continues))) {
        loops.push_back({role, 1});
        origins.push_back(-1);
      }
      if (is_of_partners) partner_loop = static_cast<int>(loops.size()) - 1;
      loops.back().size *= size;
      origins.back() = static_cast<int>(loop);
    }
  }
  for (Affine* form : forms) {
    std::vector<int64_t> steps;
    steps.reserve(origins.size());
    for (const int origin : origins) steps.push_back(origin >= 0 ? form->steps[origin] : 0);
    form->steps = steps;
  }
  const auto* op = std::get_if<Convolution>(&problem.root);
  if (op == nullptr || op->direction != Direction::forward || !has_side_in_f32(problem)) return;
  const std::vector<int> rows = loops_of(Role::row);
  side_keeps_samples = op->groups == op->output[1] && rows.size() > 1 && op->output[0] > 1 &&
                       loops[rows[0]].size == op->output[0] &&
                       problem.side->epilogue.shape ==
                           joined(subshape(op->output, 0, 2), repeated(op->spatial_rank(), 1));
}

int64_t Gemm::size(Role role) const {
  int64_t product = 1;
  for (const auto& loop : loops) product *= loop.role == role ? loop.size : 1;
  return product;
}

std::vector<int> Gemm::loops_of(Role role) const {
  std::vector<int> numbers;
  for (size_t loop = 0; loop < loops.size(); ++loop) {
    if (loops[loop].role == role) numbers.push_back(static_cast<int>(loop));
  }
  return numbers;
}

int64_t Gemm::partner_distance() const {
  if (!partner_loop) return 0;
  const Loop& next = loops[*partner_loop + 1];
  return next.role == Role::column ? next.size : 1;
}

void Gemm::transpose() {
  std::swap(left, right);
  for (Loop& loop : loops) loop.role = opposite(loop.role);
  for (Loop& loop : unjoined_loops) loop.role = opposite(loop.role);
  if (side_role) side_role = opposite(*side_role);
  if (summed_role) summed_role = opposite(*summed_role);
}

}  // namespace ferry::core::gpu
