// Runs batches on the device. Its three graphs share the weights and the cache, and are compiled and bound once:
//
//   body    a range of tokens    all layers, over ragged queries and the paged cache
//   head    a range of draws     the logits and the sampling, for only those tokens that are followed by a new one
//   single  one token            both, for a request that is decoding alone
//
// The body and the head are apart because one CUDA graph follows one range.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "pass.hpp"
#include "scheduler.hpp"
#include "staging.hpp"

namespace models {

/// A batch that has been launched.
struct Step {
  std::vector<Draw> draws;
  int turn;  ///< 0 or 1: two steps can be under way, and each has its own room for results.
  Event end;
};

class Runner {
 public:
  Runner(Device& device, const Path& folder, const Decoder& decoder, weft::DataType type, const Limits& limits,
         bool keeps_logits)
      : limits_(limits),
        memory_(device),
        staging_(memory_, {{"results_at", weft::i32, 1},
                           {"tokens", weft::i32, limits.chunk},
                           {"positions", weft::i32, limits.chunk},
                           {"slots", weft::i32, limits.chunk},
                           {"rows", weft::i32, limits.sequences},
                           {"seed", weft::i64, limits.sequences},
                           {"index", weft::i32, limits.sequences},
                           {"temperature", weft::f32, limits.sequences},
                           {"top_k", weft::i32, limits.sequences},
                           {"top_p", weft::f32, limits.sequences},
                           {"min_p", weft::f32, limits.sequences},
                           {"offsets", weft::i32, limits.sequences + 1},
                           {"lengths", weft::i32, limits.sequences},
                           {"page_table", weft::i32, limits.sequences * limits.table_width()}}),
        results_(device.allocate(2 * limits.sequences * sizeof(std::int32_t), true)) {
    memory_.provide("results", results_);
    const weft::Checkpoint checkpoint = memory_.open(folder);
    const auto graph = [&] { return Model(memory_, checkpoint, type, {.io_data_type = type}); };
    Model single = graph();
    Model body = graph();
    Model head = graph();

    describe_single(single, decoder);
    single.require_all_weights_used();
    const std::int64_t width = describe_body(body, decoder).dim(1);
    logits_ = describe_head(head, decoder, width);

    // A tensor's memory has the size that it has in the first graph to be bound.
    body_ = std::move(body).bind();
    head_ = std::move(head).bind();
    single_ = std::move(single).bind();
    for (Buffer& each : kept_logits_) each = keeps_logits ? device.allocate(logits_.size_in_bytes(), true) : nullptr;
  }

  /// Queues a batch, and does not wait. All steps but the latest must have ended.
  Step launch(Batch batch) {
    turn_ = 1 - turn_;
    const std::int64_t draws = std::ssize(batch.draws);
    if (is_single(batch)) {
      runs_ = {{single_.get(), {}}};
    } else {
      runs_ = {{body_.get(), sizes("tokens", limits_.chunk, std::ssize(batch.tokens))}};
      if (draws > 0) runs_.emplace_back(head_.get(), sizes("draws", limits_.sequences, draws));
    }
    upload(batch);
    for (const auto& [program, at] : runs_) program->launch(at);
    if (const Buffer& kept = kept_logits_[turn_]) {
      memory_.device().copy(kept.get(), memory_.address(logits_), draws * row_bytes());
    }
    return {std::move(batch.draws), turn_, memory_.device().record()};
  }

  /// Of a step that has ended.
  std::int32_t token(const Step& step, std::int64_t draw) const {
    return static_cast<const std::int32_t*>(results_.get())[step.turn * limits_.sequences + draw];
  }

  /// Likewise, and empty unless it keeps logits.
  std::vector<float> logits(const Step& step, std::int64_t draw) const {
    const auto* kept = static_cast<const std::byte*>(kept_logits_[step.turn].get());
    if (kept == nullptr) return {};
    std::vector<float> row(vocabulary());
    weft::convert_elements(type(), kept + draw * row_bytes(), weft::f32, row.data(), row.size());
    return row;
  }

  weft::DataType type() const { return logits_.data_type(); }
  std::int64_t vocabulary() const { return logits_.dim(1); }

  /// The plans of the latest batch, with the time of each of their steps.
  std::string profile() {
    std::string text;
    for (const auto& [program, at] : runs_) text += program->profile(at);
    return text;
  }

 private:
  /// A range from 1 up, or just 1 if that is all.
  static weft::Dim up_to(Model& g, const std::string& name, std::int64_t most) {
    return most > 1 ? g.range(name, 1, most) : 1;
  }

  static weft::Sizes sizes(const std::string& name, std::int64_t most, std::int64_t size) {
    return most > 1 ? weft::Sizes{{name, size}} : weft::Sizes{};
  }

  /// The drawn tokens of both turns. They are in the host's memory, which so needs no copy of them.
  Tensor results(Model& g) const { return g.tensor("results", {2 * limits_.sequences}, {.data_type = weft::i32}); }

  /// A negative token is a place in the `drawn` ones, from their end. So the host can queue a batch before it has
  /// seen the tokens of the one before.
  Pass start_pass(Model& g, const Tensor& drawn, const weft::Dim& rows, std::int64_t sequences) const {
    const Tensor given = staging_.input(g, "tokens", {rows});
    const Tensor earlier = g.gather(drawn, given);
    const Tensor is_place = g.pointwise(weft::PointwiseMode::cmp_lt, given, 0);
    return {limits_, rows, g.pointwise(weft::PointwiseMode::binary_select, earlier, given, is_place),
            staging_.input(g, "positions", {rows}), staging_.input(g, "lengths", {sequences})};
  }

  /// Draws a token from each row of `logits`, by its request's own settings.
  void sample(Model& g, const Tensor& drawn, Tensor logits) const {
    logits.set_output().set_name("logits");
    const auto each = [&](const char* name) { return staging_.input(g, name, {logits.shape()[0]}); };
    const weft::SamplingOptions filters = {
        .temperature = each("temperature"), .top_k = each("top_k"), .top_p = each("top_p"), .min_p = each("min_p")};
    const Tensor seed = each("seed");
    const Tensor tokens = g.sample(logits, seed, each("index"), filters);
    g.cache_write(drawn, tokens, staging_.input(g, "results_at", {1}), {.axis = 0});
  }

  /// The count of sequences is fixed, and those that a batch lacks are empty. Returns the rows for the head.
  Tensor describe_body(Model& g, const Decoder& decoder) const {
    const std::int64_t sequences = limits_.sequences;
    Pass pass = start_pass(g, results(g), up_to(g, "tokens", limits_.chunk), sequences);
    const Tensor slots = staging_.input(g, "slots", {pass.rows});
    pass.paging = {.pages = g.reshape(g.div(slots, limits_.page_size), {pass.rows, 1}),
                   .places = g.pointwise(weft::PointwiseMode::mod, slots, limits_.page_size),
                   .offsets = staging_.input(g, "offsets", {sequences + 1}),
                   .table = staging_.input(g, "page_table", {sequences, limits_.table_width()})};
    const Tensor hidden = decoder.hidden(g, pass);
    return g.gather(hidden, staging_.input(g, "rows", {sequences})).set_output().set_name("hidden");
  }

  /// Returns the logits.
  Tensor describe_head(Model& g, const Decoder& decoder, std::int64_t width) const {
    Tensor logits = decoder.logits(g, g.tensor("hidden", {up_to(g, "draws", limits_.sequences), width}));
    sample(g, results(g), logits);
    return logits;
  }

  /// With fixed sizes and a dense cache, it gets an exact plan, and attention has no pages to find.
  void describe_single(Model& g, const Decoder& decoder) const {
    const Tensor drawn = results(g);
    Pass pass = start_pass(g, drawn, 1, 1);
    pass.lengths = g.max(pass.lengths, 1);  // which shows the planner that attention always has a key
    sample(g, drawn, decoder.logits(g, decoder.hidden(g, pass)));
  }

  bool is_single(const Batch& batch) const {
    if (batch.tokens.size() != 1 || batch.draws.empty()) return false;
    for (std::int64_t page = 0; page < limits_.pages_for(batch.lengths[0]); ++page) {
      if (batch.page_table[page] != page) return false;
    }
    return true;
  }

  void upload(Batch& batch) {
    const std::int64_t sequences = limits_.sequences;
    for (std::int32_t& token : batch.tokens) {
      if (token >= 0) continue;
      const std::int64_t place = (1 - turn_) * sequences + (-1 - token);  // a draw of the other turn
      token = place - 2 * sequences;
    }
    batch.offsets.resize(sequences + 1, std::ssize(batch.tokens));
    batch.lengths.resize(sequences, 0);
    staging_.set<std::int32_t>("results_at", 0, turn_ * sequences);
    staging_.set("tokens", batch.tokens);
    staging_.set("positions", batch.positions);
    staging_.set("slots", batch.slots);
    staging_.set("offsets", batch.offsets);
    staging_.set("lengths", batch.lengths);
    staging_.set("page_table", batch.page_table);

    for (std::size_t at = 0; at < batch.draws.size(); ++at) {
      const Draw& draw = batch.draws[at];
      const Sampling& sampling = draw.sequence->request.sampling;
      staging_.set("rows", at, draw.row);
      staging_.set("index", at, draw.index);
      staging_.set("seed", at, sampling.seed);
      staging_.set("temperature", at, sampling.temperature);
      staging_.set("top_k", at, sampling.top_k);
      staging_.set("top_p", at, sampling.top_p);
      staging_.set("min_p", at, sampling.min_p);
    }
    staging_.upload();
  }

  std::size_t row_bytes() const { return vocabulary() * size_in_bits(type()) / 8; }

  Limits limits_;
  Memory memory_;
  Staging staging_;
  Buffer results_;
  std::array<Buffer, 2> kept_logits_;
  Tensor logits_;
  std::unique_ptr<Program> body_, head_, single_;  // last, since their destructors wait for the device
  std::vector<std::pair<Program*, weft::Sizes>> runs_;
  int turn_ = 0;
};

}  // namespace models
