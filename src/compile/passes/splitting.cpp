#include "compile/passes/splitting.hpp"

#include <algorithm>
#include <map>

#include "compile/passes/merging.hpp"
#include "compile/passes/rewriting.hpp"
#include "ir/contraction.hpp"

namespace ferry::core {
namespace {

/// With more, as a recurrent cell has for its gates, the added products would outnumber the kernels
/// that are saved.
constexpr size_t most_slices = 3, most_with_epilogues = 2;
/// In columns, so that each view of the weights starts where vectors can be read.
constexpr int64_t alignment = 8;

/// A node on the way from a product to its slices, and the outermost axis of the columns there.
struct Link {
  int node, axis;
};
using Chain = std::vector<Link>;

class Splitter {
 public:
  explicit Splitter(SimplifiedGraph& given)
      : given_(given), old_(given.graph.nodes()), users_(old_.size()) {
    std::vector<int> outputs;
    for (const GraphOutput& output : given.graph.outputs()) {
      outputs.push_back(output.node);
      outputs_.insert(output.node);
    }
    const std::vector<bool> is_needed = needed_nodes(given.graph, outputs);
    for (int number = 0; number < std::ssize(old_); ++number) {
      for (const int input : old_[number].inputs) {
        if (is_needed[number]) users_[input].insert(number);
      }
    }
    for (int number = 0; number < std::ssize(old_); ++number) {
      if (old_[number].as<Matmul>() == nullptr || shape_of(number).rank() != 2) continue;
      const Chain chain = chain_from(number);
      if (!is_worth_splitting(chain)) continue;
      for (const int slice : users_[chain.back().node]) chains_[slice] = chain;
    }
  }

  void run() {
    if (chains_.empty()) return;
    for (int number = 0; number < std::ssize(old_); ++number) {
      made_.set_origin(given_.origins[number]);
      const auto chain = chains_.find(number);
      places_.push_back(chain != chains_.end() ? own_product(chain->second, number)
                                               : made_.add(with_new_inputs(number)));
    }
    made_.replace(given_, [&](int node) { return places_[node]; });
  }

 private:
  const Shape& shape_of(int number) const { return old_[number].result.shape(); }

  /// How many of the product's columns one step along the link's axis is.
  int64_t unit_of(const Chain& chain, const Link& link) const {
    return shape_of(chain[0].node)[1] / shape_of(link.node)[link.axis];
  }

  /// As far as there is one user, which could as well be applied to some of the columns.
  Chain chain_from(int product) const {
    Chain chain = {{product, 1}};
    for (bool is_in_order = true;;) {
      auto [node, axis] = chain.back();
      if (users_[node].size() != 1 || outputs_.contains(node)) break;
      const int user = *users_[node].begin();
      const Shape& shape = shape_of(user);
      if (const auto* permute = old_[user].as<Permute>()) {
        axis = static_cast<int>(inverse_order(permute->axes)[axis]);
        is_in_order = false;
      } else if (old_[user].as<Reshape>() != nullptr && is_in_order && shape.rank() > 1) {
        axis = first_column_axis(shape_of(product), shape);
        if (subshape(shape, 0, axis).elements() != shape_of(product)[0]) break;
        while (axis < shape.rank() && shape[axis] == 1) ++axis;
        if (axis == shape.rank()) break;
      } else if (old_[user].as<Map>() == nullptr || shape != shape_of(node)) {
        break;
      }
      chain.push_back({user, axis});
    }
    return chain;
  }

  /// Does any user of the node, or of its views, pass the test?
  template <class Test>
  bool has_user(int node, const Test& test) const {
    return std::ranges::any_of(users_[node], [&](int user) {
      return is_view(*old_[user].primitive) ? has_user(user, test) : test(old_[user]);
    });
  }

  bool is_worth_splitting(const Chain& chain) const {
    const auto [node, axis] = chain.back();
    const std::set<int>& users = users_[node];
    if (users.size() < 2 || users.size() > most_slices || outputs_.contains(node)) return false;
    std::map<int64_t, int64_t> ends;
    size_t with_epilogues = 0;
    for (const int user : users) {
      const auto* slice = old_[user].as<Slice>();
      if (slice == nullptr || slice->axis != axis || slice->step != 1 ||
          !ends.emplace(slice->start, slice->start + slice->count).second ||
          has_user(user, [](const Node& reader) {
            return !takes_any_strides(root_of(*reader.primitive));
          })) {
        return false;
      }
      for (const int64_t edge : {slice->start, slice->start + slice->count}) {
        const int64_t column = edge * unit_of(chain, chain.back());
        const auto cuts = [&](const Link& link) { return column % unit_of(chain, link) != 0; };
        if (column % alignment != 0 || std::ranges::any_of(chain, cuts)) return false;
      }
      with_epilogues += has_user(user, [&](const Node& reader) {
        // A rotation may be written for each half by itself.
        const int64_t count = reader.result.shape().elements(), all = shape_of(user).elements();
        return reader.as<Map>() != nullptr && (count == all || 2 * count == all);
      });
    }
    const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
    return std::ranges::adjacent_find(ends, overlap) == ends.end() && with_epilogues > 0 &&
           with_epilogues <= most_with_epilogues;
  }

  Node with_new_inputs(int number) const {
    Node node = old_[number];
    for (int& input : node.inputs) input = places_[input];
    return node;
  }

  /// The chain again, on the slice's columns alone.
  int own_product(const Chain& chain, int slice) {
    const Slice& wanted = *old_[slice].as<Slice>();
    int value = -1;
    for (const Link& link : chain) {
      made_.set_origin(given_.origins[link.node]);
      const int64_t unit = unit_of(chain, link), last_unit = unit_of(chain, chain.back());
      const int64_t start = wanted.start * last_unit / unit,
                    count = wanted.count * last_unit / unit;
      Node node = with_new_inputs(link.node);
      for (size_t place = value < 0 ? 1 : 0; place < node.inputs.size(); ++place) {
        const int input = old_[link.node].inputs[place];
        const int axis = link.axis - shape_of(link.node).rank() + shape_of(input).rank();
        if (value >= 0 && input == (&link - 1)->node) {
          node.inputs[place] = value;
        } else if (axis >= 0 && shape_of(input)[axis] > 1) {
          node.inputs[place] =
              made_.add({Primitive(Slice{axis, start, count, 1}), {places_[input]}});
        }
      }
      if (node.as<Reshape>() != nullptr) {
        Shape shape = shape_of(link.node);
        shape[link.axis] = count;
        node.primitive = Primitive(Reshape{shape});
      }
      value = made_.add(std::move(node));
    }
    return value;
  }

  SimplifiedGraph& given_;
  const std::vector<Node>& old_;
  std::vector<std::set<int>> users_;
  std::set<int> outputs_;
  std::map<int, Chain> chains_;  ///< By each of the slices at their ends.
  Rewriting made_;
  std::vector<int> places_;  ///< In the new graph, by old node.
};

}  // namespace

void split_sliced_products(SimplifiedGraph& simplified) { Splitter(simplified).run(); }

}  // namespace ferry::core
