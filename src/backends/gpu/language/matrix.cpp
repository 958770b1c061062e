#include "backends/gpu/language/matrix.hpp"

#include <numeric>

#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int strip_rows = 16, half_bytes = 2, sum_bytes = 4;

}  // namespace

MatrixShape matrices_of(const GpuTarget& target, DType dtype) {
  if (dtype == DType::f16) return target.f16_matrices;
  return dtype == DType::bf16 ? target.bf16_matrices : MatrixShape();
}

MatrixSums::MatrixSums(int rows, int columns, DType dtype)
    : rows_(rows),
      columns_(columns),
      dtype_(static_cast<int>(dtype)),
      shape_(matrices_of(Kernel::current().target(), dtype)) {
  Kernel& kernel = Kernel::current();
  const int threads = kernel.target().subgroup_threads, subgroups = warp_threads / threads;
  const int across = std::gcd(subgroups, std::gcd(columns, 32) / shape_.columns);
  const int down = std::gcd(subgroups / across, strip_rows / shape_.rows);
  const Value subgroup = subgroups == 1 ? Value(0) : thread_index() % warp_threads / threads;
  row_step_ = down * shape_.rows;
  column_step_ = across * shape_.columns;
  first_row_ = subgroup / across % down * shape_.rows;
  first_column_ = subgroup % across * shape_.columns;
  is_needed_ = across * down == subgroups ? Value(true) : subgroup < across * down;
  for (int i = 0; i < rows / row_step_ * (columns / column_step_); ++i)
    sums_.push_back(kernel.compute(Op::zero_sums, Type::i32, {dtype_}));
}

Value MatrixSums::load(const Factor& factor, bool is_left, int outer, int k) const {
  Kernel& kernel = Kernel::current();
  const int outer_bytes = factor.is_k_major ? factor.pitch : half_bytes;
  const int k_bytes = factor.is_k_major ? half_bytes : factor.pitch;
  const Value matrix = kernel.new_register(Type::i32);
  kernel.add({Op::load_matrix,
              {matrix},
              {dtype_, factor.start + (is_left ? first_row_ : first_column_) * outer_bytes,
               factor.pitch, is_left, factor.is_k_major},
              {Region::shared, factor.region.start + outer * outer_bytes + k * k_bytes},
              1});
  return matrix;
}

void MatrixSums::add_product(const Factor& left, const Factor& right, int k) const {
  const int across = columns_ / column_step_;
  for (int done = 0; done < k; done += shape_.k) {
    Values lefts;
    for (int row = 0; row < rows_; row += row_step_) lefts.push_back(load(left, true, row, done));
    for (int j = 0; j < across; ++j) {
      const Value other = load(right, false, j * column_step_, done);
      for (size_t i = 0; i < lefts.size(); ++i)
        Kernel::current().add(
            {Op::add_product, {}, {dtype_, sums_[i * across + j], lefts[i], other}});
    }
  }
}

void MatrixSums::scale(const Place& factors, int pitch) const {
  const int across = columns_ / column_step_;
  for (int row = 0; row < strip_rows; row += row_step_) {
    Values args = {dtype_, factors.index * factors.scale + first_row_ * pitch, pitch};
    const auto first = sums_.begin() + row / row_step_ * across;
    args.insert(args.end(), first, first + across);
    Kernel::current().add(
        {Op::scale_sums, {}, args, {Region::shared, factors.region.start + row * pitch}, 1});
  }
}

void MatrixSums::store(int top, int left, int columns, const Place& to, int pitch) const {
  const Value own = to.index * to.scale + first_row_ * pitch + first_column_ * sum_bytes;
  when(is_needed_, [&] {
    for (int row = 0; row < strip_rows; row += row_step_) {
      for (int column = 0; column < columns; column += column_step_) {
        const int number =
            (top + row) / row_step_ * (columns_ / column_step_) + (left + column) / column_step_;
        Kernel::current().add({Op::store_sums,
                               {},
                               {dtype_, own, pitch, sums_[number]},
                               {Region::shared, to.region.start + row * pitch + column * sum_bytes},
                               1});
      }
    }
  });
}

}  // namespace ferry::core::gpu
