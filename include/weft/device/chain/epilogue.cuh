// What a warp of chain.cuh does with one chunk of a layer's sums: the totals of its rows, the pointwise work, and the
// stores. A thread's vectors are its words of the result. See `word_in_panel`.
//
// Layer:
//   Passes                    a `TypeList` with a functor `Summand` and a `divisor` for each total of a row, in order.
//                             A layer with any has one chunk
//   Pointwise                 the last functor. It returns the result, if that is staged or goes to the next layer
//   given(sums, word, totals) what the functors are given, of the sums of each set, the stream and the totals
//   Output                    that of a `TmaStore`, or `Absent`
//   prefetch(at)              calls `prefetch_vector` for the inputs that all rows share
//   lookahead                 how many panels early `Pointwise` loads its inputs. At 0 it does so word by word
#pragma once

#include "weft/device/chain/layers.cuh"
#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// A warp's buffers for panels on their way out. All layers take them by turns.
template <class Config>
class PanelBuffers {
 public:
  static constexpr int panel_bytes = 16 * line_bytes, bytes = Config::buffers * panel_bytes;

  DEVICE explicit PanelBuffers(char* memory) : memory_(memory) {}

  template <class Layer, class Arguments, class Index>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    TmaStore<Layer, Layer, typename Layer::Output>(memory_ + next_ * panel_bytes).put(at, corner, end_m, words);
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
  using Arithmetic = typename Config::Arithmetic;
  using Sum = typename Arithmetic::Sum;
  using Pointwise = typename Layer::Pointwise;
  using Position = RingPosition<Config::row_stages>;
  static constexpr int panels = panels_of<Layer>, lanes = Arithmetic::lanes, words = panel_line_bytes<Layer> / 8,
                       ahead = Layer::lookahead;

 public:
  // A layer without products has one set that is never used.
  using Sums = Sum[Layer::sets > 0 ? Layer::sets : 1][1][Layer::width / 2];
  // Each four words of the result are a left fragment of wgmma.
  using Fragments = u32[panels * words];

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
      if (ahead > 0 && panel + ahead < panels) load(at, panel + ahead);
      u32* const own = result + panel * words;
      EACH(word, words) own[word] = 0;
      for_each_word(sums, rings, position, panel, [&](int word, const auto& given) {
        const Point<Index, 3> point = word_in_panel<lanes>(corner(panel), word);
        const int columns = column_lanes(at, point[2]), present = point[1] < end_m_ ? columns : 0;
        if constexpr (ahead == 0) load(at, panel, word);
        const u32 bits = encode(Pointwise::apply(at, point, present, inputs_[panel][word], given));
        own[word] = columns > 0 ? bits : 0;  // the next layer's weights end here too, but 0 times NaN is NaN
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
      buffers.template put<Layer>(at, corner(panel), end_m_, result + panel * words);
  }

  static DEVICE u32 encode(Tuple<>) { return 0; }

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, lanes>>& results) {
    return Arithmetic::template encode<typename Layer::T>(results.first);
  }

  static DEVICE f32 add(f32 a, f32 b) { return a + b; }

  static DEVICE bool has_word(int panel, int word) {
    return panel * Layer::panel + word / 2 * 4 * lanes < Layer::width;
  }

  template <class Arguments>
  static DEVICE int column_lanes(const Arguments& at, Index n) {
    return Layer::n(at).template lanes_at<lanes, Layer::width>(n);
  }

  DEVICE Point<Index, 3> corner(int panel) const { return {0, first_m_, first_n_ + panel * Layer::panel}; }

  // Rows past the end read the last one. With no branch, the compiler merges the loads of what all rows share.
  DEVICE Point<Index, 3> point_to_read(int panel, int word) const {
    Point<Index, 3> point = word_in_panel<lanes>(corner(panel), word);
    point[1] = minimum(point[1], Index(end_m_ - 1));
    return point;
  }

  template <class Arguments>
  DEVICE void load(const Arguments& at, int panel) {
    EACH(word, words)
      if (has_word(panel, word)) load(at, panel, word);
  }

  template <class Arguments>
  DEVICE void load(const Arguments& at, int panel, int word) {
    const Point<Index, 3> point = point_to_read(panel, word);
    inputs_[panel][word] = Pointwise::load(at, point, column_lanes(at, point[2]));
  }

  // Calls `visit(word, given)` for the words of a panel, whose part of the stream is at `position`.
  template <class Visit>
  DEVICE void for_each_word(const Sums& sums, ChainRings<Config>& rings, Position position, int panel,
                            const Visit& visit) const {
    constexpr bool has_stream = is_present<typename Layer::Stream>;
    const char* const stream = has_stream ? rings.rows.wait(position).bytes : nullptr;
    const u32 lane = thread_index() % 32, line = thread_index() / 32 * 16 + lane % 16;
    EACH(part, words / 4) {
      if (!has_word(panel, 4 * part)) continue;
      u32 streamed[4] = {};
      if constexpr (has_stream)
        ldmatrix_x4<false>(streamed, stream + chunk_offset<panel_line_bytes<Layer>>(line, 2 * part + lane / 16));
      EACH(each, 4) {
        const int word = 4 * part + each, first = (panel * words + word) / 2 * 2 * lanes + word % 2 * 2;
        Lanes<Sum, lanes> own[sizeof(Sums) / sizeof(sums[0])] = {};
        EACH(set, Layer::sets)
          EACH(i, lanes) own[set][i] = sums[set][0][first + i / 2 * 4 + i % 2];
        visit(word, Layer::given(own, streamed[each], totals_[word % 2]));
      }
    }
  }

  // A row lies in four neighbouring threads. Only layers of 16 bits have totals.
  template <class Pass, class Arguments>
  DEVICE void add_up(const Arguments& at, const Sums& sums, ChainRings<Config>& rings, Position position, int pass) {
    Lanes<f32, 2> total = {};  // of the upper and the lower row
    EACH(panel, panels) {
      for_each_word(sums, rings, position, panel, [&](int word, const auto& given) {
        const Point<Index, 3> point = point_to_read(panel, word);
        const int columns = column_lanes(at, point[2]);
        const Lanes<f32, 2> summands = evaluate<typename Pass::Summand>(at, point, columns, given).first;
        total[word % 2] += columns > 0 ? summands[0] + summands[1] : 0;
      });
      position.advance();
    }
    all_reduce<4, 1, add>(total, nullptr);
    EACH(row, 2) totals_[row][pass] = total[row] / Pass::divisor;
  }

  Index first_m_, end_m_, first_n_;
  f32 totals_[2][Layer::Passes::size + 1] = {};
  typename Pointwise::Inputs inputs_[panels][words];
};

}  // namespace weft::device
