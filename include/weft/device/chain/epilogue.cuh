// What a warp of chain.cuh does with one chunk of a layer's sums: the totals of its rows, the pointwise work, and the
// stores. A thread's vectors are the pairs of gemm/epilogue.cuh.
//
// Layer:
//   Passes                    a `TypeList` with a functor `Summand` and a `divisor` for each total of a row, in order.
//                             A layer with any has one chunk
//   Pointwise                 the last functor. It returns the result, if that is staged or goes to the next layer
//   given(sums, pair, totals) what the functors are given, of the sums of each set, the stream and the totals
//   Output                    that of a `TmaStore`, or `Absent`
//   prefetch(at)              calls `prefetch_vector` for the inputs that all rows share
//   lookahead                 how many panels early `Pointwise` loads its inputs
#pragma once

#include "weft/device/chain/layers.cuh"
#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// A warp's buffers for panels on their way out. All layers take them by turns.
template <class Config>
class PanelBuffers {
 public:
  static constexpr int panel = line_elements, panel_bytes = 16 * line_bytes, bytes = Config::buffers * panel_bytes;

  DEVICE explicit PanelBuffers(char* memory) : memory_(memory) {}

  template <class Layer, class Arguments, class Index>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    TmaStore<Layer, PanelBuffers, typename Layer::Output>(memory_ + next_ * panel_bytes).put(at, corner, end_m, words);
    // Rows at the end may leave directly. Turns are then lost, so the buffers must be free.
    if (Layer::Output::has_rows_beyond && corner[1] + 16 > end_m) drain();
    if (++next_ == Config::buffers) next_ = 0;
  }

  DEVICE void drain() {
    if (elect_one()) tma_store_wait_read<0>();
  }

 private:
  char* memory_;
  u32 next_ = 0;
};

template <class Config, class Layer>
class LayerEpilogue {
  using Index = typename Layer::Index;
  using T = typename Config::T;
  using Pointwise = typename Layer::Pointwise;
  using Position = RingPosition<Config::row_stages>;
  static constexpr int panels = panels_of<Layer>, pairs = line_elements / 4, ahead = Layer::lookahead;

 public:
  // A layer without products has one set that is never used.
  using Sums = f32[Layer::sets > 0 ? Layer::sets : 1][1][Layer::width / 2];
  // The result in 16 bits. Each four words are a left fragment of wgmma.
  using Fragments = u32[panels * pairs];

  // `first_m` is the warp's first row. This comes before the sums are made.
  template <class Arguments>
  DEVICE LayerEpilogue(const Arguments& at, Index first_m, Index end_m, Index first_n)
      : first_m_(first_m), end_m_(end_m), first_n_(first_n) {
    EACH(panel, ahead) load(at, panel);
  }

  // The stream's stages are those from `position` on. Unless it `Stages` the result, the caller must.
  template <bool Stages, class Arguments>
  DEVICE void finish(const Arguments& at, const Sums& sums, ChainRings<Config>& rings, Position& position,
                     PanelBuffers<Config>& buffers, Fragments& result) {
    int pass = 0;
    Layer::Passes::each([&](auto each) { add_up<decltype(each)>(at, sums, rings, position, pass++); });
    EACH(panel, panels) {
      if (panel + ahead < panels) load(at, panel + ahead);
      u32* const words = result + panel * pairs;
      EACH(pair, pairs) words[pair] = 0;
      for_each_pair(sums, rings, position, panel, [&](int pair, const auto& given) {
        const Point<Index, 3> point = pair_in_panel(corner(panel), pair);
        const int columns = column_lanes(at, point[2]), lanes = point[1] < end_m_ ? columns : 0;
        const u32 word = encode(Pointwise::apply(at, point, lanes, inputs_[panel][pair], given));
        words[pair] = columns > 0 ? word : 0;  // the next layer's weights end here too, but 0 times NaN is NaN
      });
      if constexpr (is_present<typename Layer::Stream>) rings.rows.release(position), position.advance();
      if constexpr (Stages) stage(at, buffers, result, panel);
    }
  }

  template <class Arguments>
  DEVICE void stage(const Arguments& at, PanelBuffers<Config>& buffers, const Fragments& result) const {
    EACH(panel, panels) stage(at, buffers, result, panel);
  }

 private:
  template <class Arguments>
  DEVICE void stage(const Arguments& at, PanelBuffers<Config>& buffers, const Fragments& result, int panel) const {
    if constexpr (is_present<typename Layer::Output>)
      buffers.template put<Layer>(at, corner(panel), end_m_, result + panel * pairs);
  }

  static DEVICE u32 encode(Tuple<>) { return 0; }

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return encode_halves<T>(results.first);
  }

  static DEVICE f32 add(f32 a, f32 b) { return a + b; }

  static DEVICE bool has_pair(int panel, int pair) { return panel * line_elements + pair / 2 * 8 < Layer::width; }

  template <class Arguments>
  static DEVICE int column_lanes(const Arguments& at, Index n) {
    return Layer::n(at).template lanes_at<2, Layer::width>(n);
  }

  DEVICE Point<Index, 3> corner(int panel) const { return {0, first_m_, first_n_ + panel * line_elements}; }

  // Rows past the end read the last one. With no branch, the compiler merges the loads of what all rows share.
  DEVICE Point<Index, 3> point_to_read(int panel, int pair) const {
    Point<Index, 3> point = pair_in_panel(corner(panel), pair);
    point[1] = minimum(point[1], Index(end_m_ - 1));
    return point;
  }

  template <class Arguments>
  DEVICE void load(const Arguments& at, int panel) {
    EACH(pair, pairs) {
      const Point<Index, 3> point = point_to_read(panel, pair);
      if (has_pair(panel, pair)) inputs_[panel][pair] = Pointwise::load(at, point, column_lanes(at, point[2]));
    }
  }

  // Calls `visit(pair, given)` for the pairs of a panel, whose part of the stream is at `position`.
  template <class Visit>
  DEVICE void for_each_pair(const Sums& sums, ChainRings<Config>& rings, Position position, int panel,
                            const Visit& visit) const {
    constexpr bool has_stream = is_present<typename Layer::Stream>;
    const char* const stream = has_stream ? rings.rows.wait(position).bytes : nullptr;
    const u32 lane = thread_index() % 32, line = thread_index() / 32 * 16 + lane % 16;
    EACH(part, pairs / 4) {
      if (!has_pair(panel, 4 * part)) continue;
      u32 streamed[4] = {};
      if constexpr (has_stream) ldmatrix_x4<false>(streamed, stream + chunk_offset(line, 2 * part + lane / 16));
      EACH(word, 4) {
        const int pair = 4 * part + word, first = 2 * (panel * pairs + pair);
        Lanes<f32, 2> own[sizeof(Sums) / sizeof(sums[0])] = {};
        EACH(set, Layer::sets) own[set] = {sums[set][0][first], sums[set][0][first + 1]};
        visit(pair, Layer::given(own, Packed<T, 2, 4>{{streamed[word]}}, totals_[pair % 2]));
      }
    }
  }

  // A row lies in four neighbouring threads.
  template <class Pass, class Arguments>
  DEVICE void add_up(const Arguments& at, const Sums& sums, ChainRings<Config>& rings, Position position, int pass) {
    Lanes<f32, 2> total = {};  // of the upper and the lower row
    EACH(panel, panels) {
      for_each_pair(sums, rings, position, panel, [&](int pair, const auto& given) {
        const Point<Index, 3> point = point_to_read(panel, pair);
        const int columns = column_lanes(at, point[2]);
        const Lanes<f32, 2> summands = evaluate<typename Pass::Summand>(at, point, columns, given).first;
        total[pair % 2] += columns > 0 ? summands[0] + summands[1] : 0;
      });
      position.advance();
    }
    all_reduce<4, 1, add>(total, nullptr);
    EACH(row, 2) totals_[row][pass] = total[row] / Pass::divisor;
  }

  Index first_m_, end_m_, first_n_;
  f32 totals_[2][Layer::Passes::size + 1] = {};
  typename Pointwise::Inputs inputs_[panels][pairs];
};

}  // namespace weft::device
