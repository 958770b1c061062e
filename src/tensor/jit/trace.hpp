#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/flat_map.hpp"
#include "tensor/data.hpp"
#include "tensor/jit/recorder.hpp"

namespace ferry {

class Tape;

/// Turns what a thread does with placeholder tensors into a graph.
class Trace {
 public:
  /// What one of the graph's sources is in this call.
  struct Source {
    core::SourceKind kind;
    Tensor tensor = {};  ///< An argument's or a captured one.
    int64_t offset = 0;  ///< The bytes of that tensor's buffer that the graph does not see.
    std::shared_ptr<detail::CellData> cell = {};
    bool is_set = false;
    /// A number is a position in the device's random stream, from which `draws` were taken.
    int64_t position = 0, draws = 0;
  };
  struct CellUse {
    size_t source;
    int source_node;
    Tensor value;  ///< What reading it gives at this point of the trace.
    bool is_gated = false;
  };
  struct ModeUse {
    std::shared_ptr<detail::ModeData> data;
    Mode mode;
  };
  /// A run of nodes that a later call need not trace again. See `as_block`.
  struct Block {
    std::string key;
    int first, end = 0;
    std::vector<int> inputs, results = {};
    std::vector<Source> sources = {};
    std::vector<core::Replacement> replacements = {};
  };
  using Blocks = std::vector<std::shared_ptr<const Block>>;  ///< By ascending `first`.
  struct Options {
    /// What an earlier call traced. They must outlive it.
    const core::Graph* expected = nullptr;
    const core::Backend* expected_device = nullptr;
    const Blocks* blocks = nullptr;
    size_t likely_nodes = 0;
    /// It will never be run, so it takes no random numbers.
    bool is_dry = true;
    /// It is a loop's body, which reads the cells and placeholders of the trace around it, if any.
    bool is_body = false;
    bool names_layers = false;
  };

  /// It is this thread's current trace until it is finished or destroyed.
  Trace() : Trace(Options()) {}
  explicit Trace(const Options& options);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Null if the thread is not tracing.
  static Trace* current() { return innermost; }
  /// Null if it is not one of this thread's traces.
  static Trace* numbered(uint64_t number);
  /// The one through which the cell is read now; null if it is read as it is.
  static Trace* reader_of(const detail::CellData& cell);

  /// Adds to the current trace. It holds nothing if it would be empty.
  static Tensor add(const core::Primitive& primitive, std::span<const Tensor> inputs);
  /// The same value, on which operations that the graph already has are done again. No tape
  /// follows it.
  static Tensor afresh(const Tensor& x);
  /// `body()`, whose results follow from the key, the inputs and random numbers alone. While a
  /// trace is following an earlier one that had the same here, it is not called. It uses no cell,
  /// except for the bad-index word if it `may_index`.
  static std::vector<Tensor> as_block(const core::Key& key, const std::vector<Tensor>& inputs,
                                      const std::function<std::vector<Tensor>()>& body,
                                      bool may_index);

  /// `tensor` is what it stands for, if that is known.
  Tensor add_input(core::Backend& device, const core::Operand& operand, const Tensor& tensor = {});
  /// An i64 scalar: where in the device's stream `count` random numbers start.
  Tensor draw(core::Backend& device, int64_t count);
  /// An operation on tensors that are not traced. See deferred.hpp.
  Tensor defer(core::Backend& device, const core::Primitive& primitive,
               std::span<const Tensor> inputs, const core::Operand& result);
  /// Is it deferred, and could its operations still join the graph?
  bool can_absorb(const Tensor& x) const;

  /// A tensor with memory becomes a captured source.
  int node_of(const Tensor& tensor);
  Tensor placeholder(int node, const core::Operand& operand, uint64_t identity = new_identity());
  Tensor placeholder(int node) { return placeholder(node, recorder_.node(node).result); }
  /// For a copy of a placeholder's data that is made in another way.
  void adopt(const std::shared_ptr<detail::TensorData>& twin) { twins_.push_back(twin); }

  Tensor read(const std::shared_ptr<detail::CellData>& cell) { return use(cell).value; }
  void set(const std::shared_ptr<detail::CellData>& cell, const Tensor& value, bool is_gated);
  void depend_on(const ModeUse& mode);
  /// Notes a `stop_gradient` or `custom_gradient`, which leaves no node in the graph.
  void note_gradient_rule() { has_gradient_rules_ = true; }

  /// Stops tracing. The graph's outputs are the cells that were set, and then, once for each node,
  /// the placeholders that are still held anywhere. Nothing if that is the expected graph.
  std::optional<core::Graph> finish();
  /// Gives those placeholders their values.
  void fill(std::span<const Tensor> results);

  /// After that, where a placeholder's value came from: its place among the results, or ~ of its
  /// place among the arguments. Nothing if it was not a placeholder.
  std::optional<int> place_of(const Tensor& x) const;

  Recorder& recorder() { return recorder_; }
  /// Null if nothing was traced.
  core::Backend* device() const { return device_; }
  std::vector<Source>& sources() { return sources_; }
  const std::vector<CellUse>& cells() const { return cells_; }
  const std::vector<ModeUse>& modes() const { return modes_; }
  const Blocks& blocks() const { return blocks_; }
  bool has_new_blocks() const { return has_new_blocks_; }
  /// The layer of each node, if it `names_layers`.
  const std::vector<std::string>& layers() const { return layers_; }
  /// If so, the slope of the graph's values is not the traced function's gradient.
  bool has_gradient_rules() const { return has_gradient_rules_; }
  /// In a loop's body: the input from which each step draws, and how many numbers.
  const Tensor& first_draw() const { return first_draw_; }
  int64_t draws() const { return draws_; }

 private:
  friend class Traced;

  /// What tapes knew a node and its inputs by, for a rewrite to take up. See matching/traced.hpp.
  struct Origin {
    uint64_t identity = 0;
    const Tape* tape = nullptr;  ///< The innermost one at the time.
    uint32_t first_input = 0;    ///< In `input_identities_`.
    /// How many Maps lie between it and a sum, if they are few.
    uint8_t maps_since_sum = UINT8_MAX;
  };

  using Handles = std::vector<std::shared_ptr<detail::TensorData>>;
  struct SpareHandles {
    Handles handles;
  };

  int add_source(const core::Operand& operand, Source source);
  int add_captured(const Tensor& tensor);
  int add_node(const core::Primitive& primitive, std::span<const Tensor> inputs);
  void note_origin(int node, const core::Primitive& primitive, std::span<const Tensor> inputs,
                   std::span<const int> nodes);
  void keep_to(core::Backend& device);
  CellUse& use(const std::shared_ptr<detail::CellData>& cell);
  /// Null unless the expected block comes next, with that key and those inputs.
  const Block* skip_block(const std::string& key, const std::vector<int>& inputs);
  bool is_gated_slice_update(const Tensor& value, const Tensor& old) const;
  std::vector<core::GraphOutput> outputs_for_cells();
  void deactivate();

  static inline thread_local Trace* innermost = nullptr;

  Trace* outer_;
  const Options options_;
  const uint64_t number_;
  /// The outermost trace that this is a body in, or else itself. Deferred operations belong to it.
  Trace& root_;
  Recorder recorder_;
  core::Backend* device_ = nullptr;
  std::vector<Source> sources_;
  core::FlatMap captured_nodes_, cell_places_;  ///< By identity.
  std::vector<CellUse> cells_;
  std::vector<ModeUse> modes_;
  Blocks blocks_;
  std::vector<std::string> layers_;
  std::vector<Origin> origins_;  ///< By node.
  std::vector<uint64_t> input_identities_;
  /// Every placeholder's data. One that only this holds is used again.
  Handles handles_;
  size_t next_handle_ = 0;
  std::vector<std::weak_ptr<detail::TensorData>> twins_;
  /// Those still held at the end, each with its result; or with ~ of its place among the sources.
  std::vector<std::pair<std::shared_ptr<detail::TensorData>, int>> held_;
  std::vector<std::weak_ptr<Deferred>> deferred_;
  int nodes_at_last_check_ = 0;  ///< When the bad-index word was last set.
  Tensor first_draw_;
  int64_t draws_ = 0;
  bool has_gradient_rules_ = false, has_new_blocks_ = false;
};

}  // namespace ferry
