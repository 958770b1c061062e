#include "train/noise.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "data/inputs/inputs.hpp"
#include "ferry/observations.hpp"

namespace ferry::runs {
namespace {

/// The time grows with the cube of this.
constexpr int64_t most_samples = 256;

// Plain loops, as a kernel's rounding depends on the processor, and ranks have to agree.
using Row = std::vector<double>;
using Matrix = std::vector<Row>;

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add_multiple(Row& total, double factor, const Row& row) {
  for (size_t i = 0; i < total.size(); ++i) total[i] += factor * row[i];
}

void centre(Matrix& rows) {
  Row mean(rows[0].size());
  for (const Row& row : rows) add_multiple(mean, 1.0 / std::ssize(rows), row);
  for (Row& row : rows) add_multiple(row, -1, mean);
}

/// Gives a column to each class that occurs.
void make_one_hot(Matrix& labels) {
  const Matrix classes = labels;
  for (Row& label : labels) {
    const auto first = std::ranges::find(classes, label) - classes.begin();
    label.assign(classes.size(), 0);
    label[first] = 1;
  }
}

/// By Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
void invert(Matrix& matrix) {
  for (size_t k = 0; k < matrix.size(); ++k) {
    const double pivot = std::exchange(matrix[k][k], 1);
    for (double& value : matrix[k]) value /= pivot;
    for (size_t i = 0; i < matrix.size(); ++i) {
      if (i != k) add_multiple(matrix[i], -std::exchange(matrix[i][k], 0), matrix[k]);
    }
  }
}

/// The sum of the squared leave-one-out residuals, which the inverse of the Gram matrix gives.
double error_of_ridge(Matrix gram, const Matrix& y) {
  // The 1 that is added everywhere is an intercept, without which the centring would leak.
  for (size_t i = 0; i < gram.size(); ++i) {
    for (double& value : gram[i]) value += 1;
    gram[i][i] += 1;
  }
  invert(gram);
  double total = 0;
  for (size_t i = 0; i < gram.size(); ++i) {
    Row residual(y[i].size());
    for (size_t j = 0; j < gram.size(); ++j) add_multiple(residual, gram[i][j] / gram[i][i], y[j]);
    total += dot(residual, residual);
  }
  return total;
}

/// Halved, since the neighbour's target has noise of its own.
double error_of_neighbours(const Matrix& gram, const Matrix& y) {
  double total = 0;
  for (size_t i = 0; i < gram.size(); ++i) {
    const auto distance = [&](size_t j) { return j == i ? INFINITY : gram[j][j] - 2 * gram[i][j]; };
    Row difference = y[std::ranges::min(all_rows(std::ssize(gram)), {}, distance)];
    add_multiple(difference, -1, y[i]);
    total += dot(difference, difference) / 2;
  }
  return total;
}

}  // namespace

double unexplained_share(const Dataset& samples, TaskKind task) {
  Matrix x, y;
  for (const int64_t index : spread(num_obs(samples), most_samples)) {
    const Batch sample = get_obs(samples, index);
    x.push_back(sample.x.to_vector<double>());
    y.push_back(sample.y.to_vector<double>());
  }
  if (task == TaskKind::classification) make_one_hot(y);
  centre(x);
  centre(y);
  double variance = 0;
  for (const Row& row : y) variance += dot(row, row);
  if (variance == 0) return 0;
  Matrix gram(x.size(), Row(x.size()));
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) gram[i][j] = gram[j][i] = dot(x[i], x[j]);
  }
  // In this order a NaN, from inputs too large for the inverse, is passed over.
  return std::min({variance, error_of_neighbours(gram, y), error_of_ridge(gram, y)}) / variance;
}

}  // namespace ferry::runs
