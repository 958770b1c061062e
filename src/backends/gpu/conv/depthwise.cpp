#include "backends/gpu/conv/depthwise.hpp"

#include <algorithm>
#include <map>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "base/arithmetic.hpp"
#include "ferry/error.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int64_t most_taps = 49;
constexpr int most_threads = 128;
/// So many that reading the weights and merging the block are a small part of a thread's work.
constexpr int64_t least_patches_per_thread = 4;

/// A place within a patch or a window: an index for each of the GEMM's loops.
using Offset = std::vector<int64_t>;

/// One that divides the size needs no guards.
int64_t extent_for(int64_t size, int64_t most) {
  for (int64_t extent = most; 2 * extent > most; --extent) {
    if (size % extent == 0) return extent;
  }
  return ceil_div(size, ceil_div(size, most));
}

/// As in a weight gradient, and unlike the other directions, whose taps are K.
bool has_taps_for_columns(const Gemm& gemm) {
  return gemm.size(Role::k) > 0 && gemm.size(Role::column) > 1;
}

/// How the work is cut up.
struct Division {
  Division(const Gemm& gemm, const StencilShape& shape, const GpuTarget& target, bool keeps_samples)
      : of_weights(has_taps_for_columns(gemm)),
        image(of_weights ? gemm.right : gemm.left),
        other(of_weights ? gemm.left : gemm.right) {
    const Role channel_role = gemm.size(Role::k) == 0 ? *gemm.side_role : Role::batch;
    const Role tap_role = of_weights ? Role::column : Role::k;
    const int channel_loop = gemm.loops_of(channel_role)[0];
    std::vector<int64_t> window(gemm.loops.size(), 1);
    extents = window;
    for (int loop = 0; loop < std::ssize(gemm.loops); ++loop) {
      const auto [role, size] = gemm.loops[loop];
      if (role == tap_role) window[loop] = size;
      if (role != tap_role && role != channel_role && size > 1) pixel_loops.push_back(loop);
    }
    if (shape.loops_over_taps && takes_shape(gemm, shape)) {
      tap_loop = gemm.loops_of(Role::k)[0];
      window[*tap_loop] = 1;
    }
    if (keeps_samples) {
      sample_loop = pixel_loops[0];
      samples = gemm.loops[pixel_loops[0]].size;
      pixel_loops.erase(pixel_loops.begin());
    }
    for (size_t from_end = 0; from_end < std::min<size_t>(2, pixel_loops.size()); ++from_end) {
      const int loop = pixel_loops.rbegin()[from_end];
      extents[loop] = extent_for(gemm.loops[loop].size, from_end == 0 ? shape.columns : shape.rows);
    }
    for (const int loop : pixel_loops) {
      patches_along.push_back(ceil_div(gemm.loops[loop].size, extents[loop]));
      patches *= patches_along.back();
    }
    pixels = offsets_within(extents);
    taps = offsets_within(window);

    channels = gemm.size(channel_role);
    const int natural =
        (taps.empty() ? gemm.epilogue : image).natural_width(channel_loop, channels);
    lanes = {channel_loop, std::min({natural, shape.channels, taps.size() > 9 ? 2 : 8})};
    const int64_t vectors = channels / lanes.width;
    across = static_cast<int>(extent_for(vectors, std::min<int64_t>(vectors, most_threads / 2)));
    down = most_threads / across;
    blocks_across = ceil_div(vectors, across);
    blocks_down = std::min(ceil_div(patches, down * least_patches_per_thread),
                           ceil_div(12 * target.multiprocessors, blocks_across * samples));
  }

  bool of_weights;
  /// The operand that windows slide over; and the weights, or else the result's gradient.
  const Mapping &image, &other;
  std::vector<int> pixel_loops;
  std::optional<int> tap_loop;  ///< The one that is not unrolled, and that `taps` leave out.
  /// If each block keeps to one sample. It is then none of the pixels' loops.
  std::optional<int> sample_loop;
  int64_t samples = 1;
  std::vector<int64_t> extents, patches_along;
  int64_t patches = 1, channels;
  std::vector<Offset> pixels, taps;
  Lanes lanes;
  int across, down;  ///< A block's threads, along the channels and along the patches.
  int64_t blocks_across, blocks_down;  ///< For each of `samples`.
};

class StencilKernel {
 public:
  StencilKernel(const Gemm& gemm, const Division& division)
      : gemm_(gemm),
        d_(division),
        image_(d_.image, d_.lanes),
        other_(d_.other, d_.lanes),
        place_(unravel(block_index() / size(d_.samples), {1, size(d_.blocks_across)})),
        sample_(block_index() % size(d_.samples)),
        sharer_(thread_index() / d_.across),
        column_(thread_index() % d_.across * d_.lanes.width),
        first_channel_(place_[1] * columns()),
        has_channels_(d_.channels % columns() == 0 ? Value(true)
                                                   : first_channel_ + column_ < size(d_.channels)) {
  }

  void convolve(SideReducer* side, int64_t first_side_row) const {
    const StageCode epilogue(gemm_.epilogue, d_.lanes);
    const auto weights_of = d_.tap_loop ? shared_weights() : held_weights();
    const StageCode::Fetched of_channel =
        epilogue.fetch_still(at_channel(epilogue), has_channels_, d_.pixel_loops);
    std::optional<Tally> tally;
    if (side != nullptr) tally.emplace(side->reduction(), d_.lanes.width);

    for_each_patch([&](const Values& corner, const Values& exists) {
      const Position first = at_channel(epilogue) + epilogue.travel(d_.pixel_loops, corner);
      std::vector<StageCode::Fetched> fetched;
      for (size_t pixel = 0; pixel < exists.size(); ++pixel) {
        fetched.push_back(
            epilogue.fetch(moved(epilogue, first, d_.pixels[pixel]), exists[pixel], of_channel));
      }
      const LaneValues sums = convolved(corner, exists, weights_of);
      for (size_t pixel = 0; pixel < exists.size(); ++pixel) {
        const LaneValues elements = epilogue.write_fetched(
            moved(epilogue, first, d_.pixels[pixel]), exists[pixel], fetched[pixel], {sums[pixel]});
        if (tally) tally->add(elements, exists[pixel], pixel == 0);
      }
    });
    if (!tally) return;
    merge_block(
        merge_table(side->accumulator()), [&](int lane) { return tally->lane(lane); },
        [&](Value channel, const Values& state) {
          when(channel < size(d_.channels), [&] {
            side->put(size(first_side_row) + place_[0], sample_ * size(d_.channels) + channel,
                      state);
          });
        });
  }

  /// Leaves one partial sum of each weight for each row of blocks.
  void sum_weight_gradients(const Region& partials) const {
    const std::vector<Values> initial(d_.taps.size(), zeros());
    const std::vector<Variables> totals(initial.begin(), initial.end());
    for_each_patch([&](const Values& corner, const Values& exists) {
      const Position first = at_channel(other_) + other_.travel(d_.pixel_loops, corner);
      LaneValues gradients;
      for (size_t pixel = 0; pixel < exists.size(); ++pixel) {
        gradients.push_back(
            other_.evaluate_or_zero(moved(other_, first, d_.pixels[pixel]), exists[pixel]));
      }
      LaneValues sums;
      for (const Variables& total : totals) sums.push_back(total.get());
      for_each_term(corner, 0, exists, [&](size_t pixel, size_t tap, int lane, Value element) {
        // A pixel past the edge has no gradient, but its window may hold an infinity.
        sums[tap][lane] = multiply_add(select(exists[pixel], element, 0), gradients[pixel][lane],
                                       sums[tap][lane]);
      });
      for (size_t tap = 0; tap < totals.size(); ++tap) totals[tap].set(sums[tap]);
    });
    constexpr size_t together = 5;
    const ColumnMerge merge = merge_table(
        {std::vector<Accumulator::Part>(together, {Reducer::sum, Type::f32}), 1, Type::i32});
    for (size_t first = 0; first < totals.size(); first += together) {
      const auto own = [&](int lane) {
        Values state;
        for (size_t i = 0; i < together; ++i)
          state.push_back(totals[std::min(first + i, totals.size() - 1)].get()[lane]);
        return state;
      };
      merge_block(merge, own, [&](Value channel, const Values& state) {
        const Value start = (place_[0] * size(d_.channels) + channel) * totals.size();
        for (size_t tap = first; tap < std::min(first + together, totals.size()); ++tap) {
          store({partials, start + tap, 4}, {state[tap - first]}, channel < size(d_.channels));
        }
      });
    }
  }

 private:
  /// For each of the unrolled taps, at one index of the loop over the others.
  using Weights = std::function<LaneValues(Value tap_row)>;

  int columns() const { return d_.across * d_.lanes.width; }
  Values zeros() const { return Values(d_.lanes.width, convert(0, Type::f32)); }

  Position at_channel(const StageCode& code) const {
    const Position position =
        code.origin() + code.travel({d_.lanes.loop}, {first_channel_ + column_});
    return d_.sample_loop ? position + code.travel({*d_.sample_loop}, {sample_}) : position;
  }

  Position at_tap_row(const StageCode& code, Value tap_row) const {
    return d_.tap_loop ? at_channel(code) + code.travel({*d_.tap_loop}, {tap_row})
                       : at_channel(code);
  }

  int64_t tap_rows() const { return d_.tap_loop ? gemm_.loops[*d_.tap_loop].size : 1; }

  LaneValues read_weights(Value tap_row) const {
    LaneValues weights;
    for (const Offset& tap : d_.taps) {
      weights.push_back(
          other_.evaluate_or_zero(moved(other_, at_tap_row(other_, tap_row), tap), has_channels_));
    }
    return weights;
  }

  Weights held_weights() const {
    return [weights = read_weights(0)](Value) { return weights; };
  }

  Weights shared_weights() const {
    const Region memory =
        Kernel::current().allocate_shared(tap_rows() * std::ssize(d_.taps) * columns() * 4);
    const auto place = [this](Value tap_row, size_t tap) {
      return (tap_row * d_.taps.size() + tap) * columns() + column_;
    };
    loop(sharer_, tap_rows(), d_.down, [&](Value tap_row) {
      const LaneValues weights = read_weights(tap_row);
      for (size_t tap = 0; tap < weights.size(); ++tap)
        store_elements(memory, place(tap_row, tap), DType::f32, weights[tap], true);
    });
    barrier();
    return [this, memory, place](Value tap_row) {
      LaneValues weights;
      for (size_t tap = 0; tap < d_.taps.size(); ++tap)
        weights.push_back(
            load_elements(memory, place(tap_row, tap), DType::f32, d_.lanes.width, true));
      return weights;
    };
  }

  LaneValues convolved(const Values& corner, const Values& exists,
                       const Weights& weights_of) const {
    LaneValues sums(exists.size(), zeros());
    const auto add_terms = [&](Value tap_row) {
      const LaneValues weights = weights_of(tap_row);
      for_each_term(
          corner, tap_row, exists, [&](size_t pixel, size_t tap, int lane, Value element) {
            sums[pixel][lane] = multiply_add(element, weights[tap][lane], sums[pixel][lane]);
          });
    };
    if (!d_.tap_loop) return add_terms(0), sums;
    const std::vector<Variables> totals(sums.begin(), sums.end());
    loop(0, tap_rows(), 1, [&](Value tap_row) {
      std::ranges::transform(totals, sums.begin(), &Variables::get);
      add_terms(tap_row);
      for (size_t pixel = 0; pixel < sums.size(); ++pixel) totals[pixel].set(sums[pixel]);
    });
    std::ranges::transform(totals, sums.begin(), &Variables::get);
    return sums;
  }

  static Position moved(const StageCode& code, const Position& position, const Offset& offset) {
    return position + code.travel(consecutive(0, static_cast<int>(offset.size())),
                                  {offset.begin(), offset.end()});
  }

  /// `body` is given the indices of the patch's first pixel, and whether each of its pixels exists.
  void for_each_patch(
      const std::function<void(const Values& corner, const Values& exists)>& body) const {
    const Value patches = size(d_.patches);
    loop(select(has_channels_, place_[0] * d_.down + sharer_, patches), patches,
         size(d_.blocks_down * d_.down), [&](Value patch) {
           Values corner = unravel(patch, sizes(d_.patches_along));
           Values exists(d_.pixels.size(), true);
           for (size_t i = 0; i < corner.size(); ++i) {
             const int loop = d_.pixel_loops[i];
             const int64_t length = gemm_.loops[loop].size;
             corner[i] = corner[i] * d_.extents[loop];
             for (size_t pixel = 0; pixel < exists.size(); ++pixel) {
               const int64_t offset = d_.pixels[pixel][loop];
               if (offset > (length - 1) % d_.extents[loop])
                 exists[pixel] = exists[pixel] & (corner[i] + offset < size(length));
             }
           }
           body(corner, exists);
         });
  }

  /// Reads each of the image's elements under the patch, and hands it to every pixel and tap that
  /// meet there.
  void for_each_term(
      const Values& corner, Value tap_row, const Values& exists,
      const std::function<void(size_t pixel, size_t tap, int lane, Value)>& use) const {
    const Position first = at_tap_row(image_, tap_row) + image_.travel(d_.pixel_loops, corner);
    std::map<std::vector<int64_t>, std::vector<std::pair<size_t, size_t>>> meetings;
    for (size_t pixel = 0; pixel < d_.pixels.size(); ++pixel) {
      for (size_t tap = 0; tap < d_.taps.size(); ++tap) {
        std::vector<int64_t> travel;
        for (const Affine& form : d_.image.forms) {
          int64_t& distance = travel.emplace_back();
          for (size_t loop = 0; loop < form.steps.size(); ++loop)
            distance += form.steps[loop] * (d_.pixels[pixel][loop] + d_.taps[tap][loop]);
        }
        meetings[travel].emplace_back(pixel, tap);
      }
    }
    for (const auto& [travel, terms] : meetings) {
      Value is_wanted = false;
      for (const auto& term : terms) is_wanted = is_wanted | exists[term.first];
      const Values elements = image_.evaluate_or_zero(first + Position{sizes(travel)}, is_wanted);
      for (const auto& [pixel, tap] : terms) {
        for (int lane = 0; lane < d_.lanes.width; ++lane) use(pixel, tap, lane, elements[lane]);
      }
    }
  }

  ColumnMerge merge_table(const Accumulator& accumulator) const {
    return {accumulator,
            Kernel::current().allocate_shared(ColumnMerge::bytes(accumulator, d_.down, columns())),
            d_.down, columns()};
  }

  void merge_block(const ColumnMerge& merge, const std::function<Values(int lane)>& own,
                   const std::function<void(Value channel, const Values&)>& use) const {
    barrier();
    for (int lane = 0; lane < d_.lanes.width; ++lane)
      merge.offer(sharer_, column_ + lane, own(lane));
    barrier();
    merge.collect(thread_index(), d_.across * d_.down,
                  [&](Value column, const Values& state) { use(first_channel_ + column, state); });
  }

  const Gemm& gemm_;
  const Division& d_;
  StageCode image_, other_;
  Values place_;  ///< Of the block: down, then across.
  Value sample_, sharer_, column_, first_channel_, has_channels_;
};

}  // namespace

bool suits_stencil(const Gemm& gemm) {
  if (gemm.size(Role::batch) == 1 || gemm.loops_of(Role::batch).size() > 1 ||
      gemm.dtype == DType::f64)
    return false;
  if (has_taps_for_columns(gemm))
    return gemm.size(Role::row) == 1 && gemm.size(Role::column) <= most_taps;
  return gemm.size(Role::column) == 1 && gemm.size(Role::k) <= most_taps;
}

bool takes_shape(const Gemm& gemm, const StencilShape& shape) {
  return !shape.loops_over_taps || (!has_taps_for_columns(gemm) &&
                                    gemm.loops_of(Role::k).size() > 1 && gemm.size(Role::k) >= 9);
}

void add_stencil(Assembly& assembly, const Gemm& gemm, const StencilShape& shape,
                 SideReducer* side) {
  // It may have been another phase of the same data gradient that was asked about.
  if (gemm.size(Role::k) > 0 && !suits_stencil(gemm))
    throw DeviceError("it needs each channel to have a few taps of its own");
  const Division division(gemm, shape, assembly.target(),
                          side != nullptr && gemm.side_keeps_samples);
  const int64_t blocks = division.blocks_down * division.blocks_across * division.samples;
  const int threads = division.across * division.down;
  if (!division.of_weights) {
    const int64_t first_side_row = side != nullptr ? side->reserve(division.blocks_down) : 0;
    return assembly.add_kernel("stencil", blocks, threads, [&] {
      StencilKernel(gemm, division).convolve(side, first_side_row);
    });
  }
  const Region partials = assembly.scratch(division.blocks_down * division.channels *
                                           std::ssize(division.taps) * size_of(Type::f32));
  assembly.add_kernel("stencil_weights", blocks, threads,
                      [&] { StencilKernel(gemm, division).sum_weight_gradients(partials); });
  add_partial_sums(assembly, gemm, partials, division.blocks_down);
}

}  // namespace ferry::core::gpu
