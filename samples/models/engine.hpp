// The engine: requests go in, and tokens come out. The scheduler makes batches, and the runner launches them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "decoders.hpp"
#include "generation_config.hpp"
#include "runner.hpp"
#include "scheduler.hpp"

namespace models {

struct EngineOptions {
  /// Of weights, activations and the cache. Unless given: f32 on the reference; on a GPU f16, or bf16 if the config is.
  std::optional<weft::DataType> type = {};
  /// The most tokens in a sequence, if the model's context is no shorter.
  std::int64_t capacity = 2048;
  /// The most sequences in a batch.
  std::int64_t sequences = 64;
  /// The most tokens in a batch, which bounds its time and its workspace.
  std::int64_t chunk = 512;
  /// The tokens that the cache holds. Unless given: the capacity, and on a GPU at least 32,768.
  std::optional<std::int64_t> cache = {};
  std::int64_t page_size = 32;
  /// Whether listeners get logits.
  bool keeps_logits = false;
  /// Whether a batch is queued before the one ahead has ended, so that the device never waits. Unless given, on a GPU.
  std::optional<bool> overlaps = {};
};

class Engine {
 public:
  /// It loads and compiles all that any request will need.
  Engine(Device& device, const Path& folder, const EngineOptions& options = {})
      : Engine(device, folder, Config(folder / "config.json"), options) {}

  /// Throws if the request cannot be served. Otherwise `step` will give the listener each of its new tokens.
  void submit(Request request, Listener listener) {
    const Tokens& prompt = request.prompt;
    if (prompt.empty()) fail("the prompt is empty");
    if (room_after(prompt) < 1) fail("the prompt has ", prompt.size(), " tokens, but only ", limits_.capacity, " fit");
    for (const std::int32_t token : prompt) {
      if (token < 0 || token >= runner_.vocabulary())
        fail("token ", token, " is not among the model's ", runner_.vocabulary());
    }
    if (request.max_tokens < 1) fail("the request asks for no tokens");
    request.max_tokens = std::min(request.max_tokens, room_after(prompt));
    scheduler_.add(std::move(request), std::move(listener));
  }

  /// Launches a batch, and delivers the tokens of one. With overlap, that is the batch before.
  void step() {
    std::optional<Step> launched;
    if (scheduler_.size() > 0) launched = runner_.launch(scheduler_.next());
    if (overlaps_) std::swap(launched, running_);
    if (launched) deliver(*launched);
  }

  bool is_idle() const { return scheduler_.size() == 0 && !running_; }

  /// The most tokens that can follow. The last of them needs no place in the cache.
  std::int64_t room_after(const Tokens& prompt) const { return limits_.capacity + 1 - std::ssize(prompt); }

  const Limits& limits() const { return limits_; }
  const Scheduler& scheduler() const { return scheduler_; }
  weft::DataType type() const { return runner_.type(); }
  std::string profile() { return runner_.profile(); }

 private:
  Engine(Device& device, const Path& folder, const Config& config, const EngineOptions& options)
      : settings_(folder),
        decoder_(decoder_for(config)),
        limits_(limits_for(config, options, device.is_gpu())),
        runner_(device, folder, *decoder_, options.type.value_or(type_for(config, device.is_gpu())), limits_,
                options.keeps_logits),
        scheduler_(limits_),
        overlaps_(options.overlaps.value_or(device.is_gpu())) {}

  static weft::DataType type_for(const Config& config, bool is_gpu) {
    if (!is_gpu) return weft::f32;
    return config.get("dtype", config.get("torch_dtype", Json())) == "bfloat16" ? weft::bf16 : weft::f16;
  }

  /// Each limit is lowered to what the others let a batch reach.
  Limits limits_for(const Config& config, const EngineOptions& options, bool is_gpu) const {
    constexpr std::int64_t largest_cache = 1 << 24;
    const std::int64_t capacity = std::min(options.capacity, decoder_->context());
    require_full_attention(config, capacity);
    const std::int64_t cache = options.cache.value_or(std::max<std::int64_t>(capacity, is_gpu ? 32768 : 0));
    if (cache < capacity) fail("--cache ", cache, " is less than the capacity of one sequence, which is ", capacity);
    if (cache > largest_cache) fail("--cache takes at most ", largest_cache, " tokens");

    Limits limits{};
    limits.capacity = capacity;
    limits.page_size = options.page_size;
    limits.sequences = std::min({options.sequences, options.chunk, limits.pages_for(cache)});
    limits.pages = std::min(limits.pages_for(cache), limits.sequences * limits.table_width());
    limits.chunk = std::min({options.chunk, limits.sequences * capacity, limits.pages * limits.page_size});
    return limits;
  }

  void deliver(const Step& step) {
    step.end.wait();
    for (std::int64_t at = 0; at < std::ssize(step.draws); ++at) {
      const Draw& draw = step.draws[at];
      Sequence& sequence = *draw.sequence;
      if (sequence.has_ended) continue;  // it stopped after this step had been queued
      const Request& request = sequence.request;
      const std::int32_t token = sequence.tokens[request.prompt.size() + draw.index] = runner_.token(step, at);

      Finish finish = draw.index + 1 == request.max_tokens ? Finish::length : Finish::none;
      if (!request.ignores_eos && settings_.ends_text(token)) finish = Finish::stop;
      sequence.has_ended = finish != Finish::none;
      if (sequence.has_ended) scheduler_.remove(draw.sequence);
      const std::vector<float> logits = runner_.logits(step, at);
      sequence.listener({token, finish, logits});
    }
  }

  GenerationConfig settings_;
  std::unique_ptr<Decoder> decoder_;
  Limits limits_;
  Runner runner_;
  Scheduler scheduler_;
  bool overlaps_;
  std::optional<Step> running_;
};

}  // namespace models
