#pragma once

// The end of a tile on Hopper, where its matrices lie evenly in memory. The epilogue is evaluated
// on the sums as the lanes hold them. TMA brings in its matrices and takes its results away, a
// patch for each warp at a time, so no thread works out their addresses or waits for memory.

#include "backends/gpu/gemm/epilogue.hpp"
#include "backends/gpu/language/hopper.hpp"

namespace ferry::core::gpu {

/// The operands of an epilogue that TMA moves: all the outputs, and the inputs that are matrices.
struct EpilogueMatrices {
  /// Nothing if TMA cannot move one of them.
  static std::optional<EpilogueMatrices> of(const Gemm& gemm, const WarpShares& shares);

  struct Matrix {
    size_t operand;
    TensorMap map;
    int boxes;  ///< That make up a patch.
  };

  /// An input that repeats, as the angles of a rotary embedding do for each head. A lane reads its
  /// own elements of it, once for the tile.
  struct Table {
    size_t operand;
    int period;  ///< In columns, and at most the warp's.
  };

  /// For each warp.
  int64_t staging_bytes() const;

  std::vector<Matrix> inputs, outputs;
  std::vector<Table> tables;
  int patches;    ///< Of a warp in a tile.
  int registers;  ///< For a thread's sums and what it reads for one patch.
  /// How many patches of each can be on their way.
  int input_slots = 1, output_slots = 1;
};

class TmaEpilogue {
 public:
  static int64_t finishing_bytes(const Tiling& tiling, const Grid& grid, const WarpShares& shares);

  /// `arrived` has a signal for each warp and input slot.
  TmaEpilogue(const Tiling& tiling, const Grid& grid, const WarpShares& shares,
              const WarpSeat& seat, const EpilogueMatrices& matrices, const Region& staging,
              const Signals& arrived);

  // As those of MmaEpilogue.

  void prefetch(const Block& block) const;
  void write(const Block& block, const std::function<Values()>& await_sums) const;
  void finish(const Region& memory, const std::function<void()>& synchronise) const;

 private:
  using Matrix = EpilogueMatrices::Matrix;
  /// A lane's part of a patch, for each pair of columns in the order of the sums.
  using Pairs = std::vector<Values>;

  Value first_row(int patch) const;
  Value first_column(int patch) const;
  /// Calls `visit` with each matrix's patch in the slot.
  void for_each_patch(bool of_inputs, Value number,
                      const std::function<void(const Matrix&, const Place&)>& visit) const;
  Values corner(const Block& block, const Matrix& matrix, int patch, int box) const;
  Value signal(Value number) const;

  void start_loading(const Block& block, int patch) const;
  /// By operand.
  std::vector<Pairs> take_inputs(const Block& block, int patch) const;
  /// For each table and then each strip, over one period.
  std::vector<Pairs> read_tables(const EpilogueWriter& writer) const;
  void add_tables(const std::vector<Pairs>& tables, int patch, std::vector<Pairs>& inputs) const;
  /// Those of a lane's pair of sums in the strip, and their partners.
  LaneValues roots_at(const Values& sums, int strip, int column, int half) const;
  std::vector<Pairs> evaluate(const EpilogueWriter& writer, int patch, const Values& sums,
                              const std::vector<StageCode::Fetched>& of_columns,
                              const std::vector<Pairs>& inputs) const;
  void send_results(const Block& block, int patch, const std::vector<Pairs>& results) const;

  const Tiling& tiling_;
  const Grid& grid_;
  WarpShares shares_;
  WarpSeat seat_;
  const EpilogueMatrices& matrices_;
  Region staging_;
  const Signals& arrived_;
  Value lane_;
  std::map<size_t, int> maps_;  ///< The kernel's numbers for them, by operand.
  std::vector<Tally> tallies_;  ///< For each pair of the lane's columns.
  Variable patches_before_{0};  ///< Those of the warp's earlier tiles.
};

}  // namespace ferry::core::gpu
