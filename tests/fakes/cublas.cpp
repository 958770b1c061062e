// A cuBLASLt that computes, on the fake driver. Its heuristic has two offers.
//
// Settings: major, fault (abort, hang, exit, wrong).

#include <array>
#include <cstring>

#include "fake.hpp"
#include "reference/scalar.hpp"

namespace {

using ferry::DType;
namespace reference = ferry::core::reference;

constexpr int invalid_value = 7;

/// Stands for every kind of descriptor.
struct Descriptor {
  DType dtype = DType::f32;
  int64_t rows = 0, columns = 0, leading = 0;
  std::array<int64_t, 9> attributes = {};

  int64_t position(int64_t batch, int64_t row, int64_t column, bool transposed = false) const {
    return batch * attributes[6] + (transposed ? row * leading + column : column * leading + row);
  }
};

struct Offer {
  uint64_t algorithm[8];
  size_t workspace;
  int status, rest[5];
};

int set(Descriptor* descriptor, int attribute, const void* value, size_t bytes) {
  return std::memcpy(&descriptor->attributes.at(attribute), value, bytes), 0;
}

bool is_aligned(const void* address, int64_t alignment) {
  return reinterpret_cast<intptr_t>(address) % alignment == 0;
}

}  // namespace

using D = Descriptor;

#define DESCRIPTOR(Kind)                                                                 \
  EXPORT int cublasLt##Kind##Destroy(D* old) { return delete old, 0; }                   \
  EXPORT int cublasLt##Kind##SetAttribute(D* of, int which, void* value, size_t bytes) { \
    return set(of, which, value, bytes);                                                 \
  }
DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatrixLayout)
DESCRIPTOR(MatmulPreference)

EXPORT int cublasLtGetProperty(int part, int* value) {
  return *value = part == 0 ? fake::number("major", 12) : part, 0;
}
EXPORT int cublasLtCreate(D** handle) { return *handle = new D, 0; }
EXPORT int cublasLtMatmulDescCreate(D** product, int, int) { return *product = new D, 0; }
EXPORT int cublasLtMatmulPreferenceCreate(D** preference) { return *preference = new D, 0; }
EXPORT int cublasLtMatrixLayoutCreate(D** layout, int type, int64_t rows, int64_t columns,
                                      int64_t leading) {
  if (leading < rows) return invalid_value;
  const DType dtype = type == 0   ? DType::f32
                      : type == 1 ? DType::f64
                      : type == 2 ? DType::f16
                                  : DType::bf16;
  return *layout = new D{dtype, rows, columns, leading}, 0;
}

EXPORT int cublasLtMatmulAlgoGetHeuristic(D*, D*, D*, D*, D*, D*, D* preference, int, Offer* offers,
                                          int* count) {
  // Its kernels rely on the alignments that were promised for the two factors.
  const auto promised = [&](int which) {
    return static_cast<uint64_t>(preference->attributes[which]);
  };
  offers[0] = offers[1] = {{promised(5), promised(6)}, 512};
  return *count = 2, 0;
}

EXPORT int cublasLtMatmul(D*, D* product, void*, void* as, D* a, void* bs, D* b, void*, void*, D*,
                          void* ds, D* d, const int64_t* algorithm, void* workspace, size_t,
                          void* stream) {
  fake::misbehave();
  if (!is_aligned(as, algorithm[0]) || !is_aligned(bs, algorithm[1]) ||
      !is_aligned(workspace, 256)) {
    return invalid_value;
  }
  const bool flips_a = product->attributes[3] != 0, flips_b = product->attributes[4] != 0;
  return fake::enqueue(stream, [=, a = *a, b = *b, d = *d] {
    for (int64_t at = 0; at < d.attributes[5] * d.rows * d.columns; ++at) {
      const int64_t batch = at / d.rows / d.columns, row = at % d.rows,
                    column = at / d.rows % d.columns;
      double sum = fake::has_fault("wrong") ? 1 : 0;
      for (int64_t k = 0; k < (flips_a ? a.rows : a.columns); ++k) {
        sum += reference::read_number(as, a.dtype, a.position(batch, row, k, flips_a)).real *
               reference::read_number(bs, b.dtype, b.position(batch, k, column, flips_b)).real;
      }
      reference::write_number(ds, d.dtype, d.position(batch, row, column), {sum});
    }
  });
}
