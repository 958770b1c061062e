#pragma once

// Fusion is done once for a structure, and then serves other sizes. So each layout that a pass
// works out remembers how it follows from the graph's nodes, and each comparison of layouts on
// which a pass relies is noted. For new sizes the recipes are followed again, and the notes
// checked.

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace ferry::core {

class Recipes;

/// A layout, or just its shape, as it follows from a graph.
struct Recipe {
  Recipes* book = nullptr;
  int number = 0;

  /// For the sizes that are being fused.
  const Layout& layout() const;
  const Shape& shape() const { return layout().shape; }
};

using LayoutTest = bool (*)(const Layout&, const Layout&);

/// Does the test hold? If it does, the structure serves only the sizes for which it holds too.
bool assume(LayoutTest test, Recipe a, Recipe b);

bool are_equal(const Layout& a, const Layout& b);
bool have_one_shape(const Layout& a, const Layout& b);
bool have_one_place_for_each_index(const Layout& a, const Layout& b);

class Recipes {
 public:
  enum class Kind : uint8_t {
    fixed,     ///< One that follows from nothing, and so serves the traced sizes alone.
    node,      ///< A node's result.
    output,    ///< An output's layout.
    taps,      ///< Of the result of a Fold of single taps: the positions that they lie on.
    span,      ///< One input of a Concatenate: its shape, its start, and a stride along the axis.
    viewed,    ///< `from`, seen through the view that is the node `like`.
    spread,    ///< `from`, broadcast to the shape of `like`.
    reshaped,  ///< `from`, in the shape of `like`.
    sorted,    ///< `from`, with its axes in the order in which those of `like` lie in memory.
    unsorted,  ///< The reverse.
    part,      ///< The slice of `from` that the span `like` covers.
    columns,   ///< The shape of `like`, with ones for all but the last axis.
  };

  /// `origins` gives the traced node for each of those that the passes see, or -1 for a scalar
  /// that has none.
  Recipes(const Graph& traced, std::vector<int> origins)
      : traced_(&traced), origins_(std::move(origins)) {}
  /// For a graph that will have no other sizes.
  explicit Recipes(const Graph& graph);
  Recipes(const Recipes&) = delete;
  Recipes& operator=(const Recipes&) = delete;

  Recipe of(Kind kind, int node_or_output);
  Recipe span_of(int node, int input) { return add({Kind::span, origins_[node], input}).value(); }
  bool are_sizes_fixed() const { return are_sizes_fixed_; }
  /// Only if they are.
  Recipe fixed(const Layout& layout);
  /// Nothing if the layout cannot be seen in that way.
  static std::optional<Recipe> derived(Kind kind, Recipe from, Recipe like);

  /// Ends the fusion, and forgets all that neither these nor the assumptions depend on.
  void keep_only(const std::vector<int>& wanted);

  /// The layouts for another trace of the same structure.
  class Replay {
   public:
    const Layout& operator[](Recipe recipe) const { return layouts_[(*places_)[recipe.number]]; }

   private:
    friend Recipes;
    const std::vector<int>* places_ = nullptr;
    std::vector<Layout> layouts_;
  };
  /// False if a view cannot be taken, or an assumption fails.
  bool replay(const Graph& traced, Replay& replay) const;

 private:
  friend Recipe;
  friend bool assume(LayoutTest test, Recipe a, Recipe b);

  struct Step {
    Kind kind;
    int from, like;  ///< Steps; but before `viewed`, `from` is a traced node or an output.
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
    auto operator<=>(const Step&) const = default;
  };
  struct Assumption {
    LayoutTest test;
    int a, b;
  };

  std::optional<Recipe> add(const Step& step);
  template <class Lookup>
  std::optional<Layout> evaluated(const Step& step, const Graph& traced, const Lookup& at) const;

  const Graph* traced_;
  std::vector<int> origins_;
  std::vector<Step> steps_;
  std::deque<Layout> layouts_;
  std::map<Step, int> known_;
  std::vector<Assumption> assumptions_;
  std::vector<int> places_;  ///< Among the steps that are kept; -1 for the others.
  int kept_ = 0;
  bool are_sizes_fixed_ = false;
};

}  // namespace ferry::core
