#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using enum DType;

struct Heads {
  int64_t samples, tokens, k, heads, half_head;
  bool is_interleaved;
  DType dtype, of_tables;
  bool reads_partners = true;
};

/// As a rotary embedding after a bias, whose last head is left as it is, and then a gate for each
/// sample.
Case rotation_case(const Heads& sizes) {
  const auto& [samples, tokens, k, heads, half_head, is_interleaved, dtype, of_tables,
               reads_partners] = sizes;
  const Shape head = is_interleaved ? Shape{half_head, 2, 1} : Shape{2, half_head};
  const Shape shape = joined({samples, tokens, heads}, head);
  const auto spread = [&](const Shape& leading, const Shape& last) {
    return broadcast_layout(row_major_layout(joined(leading, last)), shape);
  };
  Draft d;
  const Shape left = {samples * tokens, k}, right = {k, 2 * heads * half_head};
  d.load(left, {d.read(dtype, row_major_layout(left))});
  d.load(right, {d.read(dtype, dense_layout(right, heads % 2 ? AxisList{1, 0} : AxisList{0, 1}))});

  const DType wide = compute_type(dtype);
  const Layout bias = spread({heads}, head);
  const Term own = d.plus(d.root(0, wide), d.read(wide, bias));
  Shape angles = head;
  angles[head.rank() - 2] = 1;
  Term value = d.times(own, d.cast(d.read(of_tables, spread({tokens, 1}, angles)), wide));
  if (reads_partners) {
    const Term partner = d.plus(d.root(1, wide), d.read(wide, partner_layout(bias)));
    value =
        d.plus(value, d.times(partner, d.cast(d.read(of_tables, spread({tokens, 1}, head)), wide)));
  }
  const Term number = d.count(spread({heads}, repeated(head.rank(), 1)));
  value = d.apply(ScalarOp::select, d.apply(ScalarOp::less, number, d.integer(heads - 1, i64)),
                  value, own);
  if (samples > 1)
    value = d.times(value, d.cast(d.read(dtype, spread({samples, 1, heads}, head)), wide));
  Case test = d.store("rotation", Matmul{}, {d.cast(value, dtype)}, {row_major_layout(shape)});
  test.is_large = shape.elements() > 30000;
  return test;
}

}  // namespace

std::vector<Case> partner_cases(DType half) {
  std::vector<Case> cases;
  for (const Heads& heads : std::vector<Heads>{{1, 37, 72, 3, 8, false, half, half},
                                               {1, 1, 520, 4, 8, false, half, f32},
                                               {2, 19, 40, 4, 12, true, half, f32},
                                               {3, 11, 264, 5, 4, false, f16, f16},
                                               {3, 23, 24, 2, 12, false, half, half, false},
                                               {1, 1, 136, 6, 4, true, f16, f16},
                                               {1, 300, 264, 10, 32, false, half, half},
                                               {1, 515, 128, 7, 32, false, f16, f32},
                                               {2, 140, 64, 5, 64, false, half, half},
                                               {1, 390, 72, 6, 32, true, f16, f16},
                                               {4, 70, 1096, 3, 40, false, half, f32},
                                               {5, 60, 64, 4, 48, false, half, half, false}}) {
    cases.push_back(rotation_case(heads));
  }
  return cases;
}

}  // namespace ferry::core::problems
