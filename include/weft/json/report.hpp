// What a saved plan tells about its steps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/json/document.hpp"
#include "weft/planner/report.hpp"

namespace weft::detail {

inline Json strings_to_json(const std::vector<std::string>& strings) {
  Json list = Json::array();
  for (const std::string& each : strings) list.push_back(each);
  return list;
}

inline std::vector<std::string> strings_from_json(const JsonReader& list) {
  std::vector<std::string> strings;
  for (const JsonReader& each : list.items()) strings.push_back(each.string());
  return strings;
}

inline std::optional<double> microseconds_in(const JsonReader& object) {
  const std::optional<JsonReader> time = object.find("microseconds");
  return time ? std::optional(time->real()) : std::nullopt;
}

inline Json step_to_json(const StepInfo& step) {
  Json out;
  out["ops"] = strings_to_json(step.ops);
  out["summary"] = step.summary;
  out["engine"] = step.engine;
  out["variant"] = step.variant;
  out["cut"] = step.cut;
  out["flops"] = step.flops;
  out["bytes"] = step.bytes;
  if (step.microseconds) out["microseconds"] = *step.microseconds;
  if (step.is_last_resort) out["is_last_resort"] = true;
  Json& rivals = out["candidates"] = Json::array();
  for (const CandidateInfo& candidate : step.candidates) {
    Json& rival = rivals.emplace_back();
    rival["engine"] = candidate.engine;
    rival["variant"] = candidate.variant;
    if (candidate.microseconds) rival["microseconds"] = *candidate.microseconds;
    if (!candidate.failure.empty()) rival["failure"] = candidate.failure;
  }
  return out;
}

/// `wave` and `digest` come from the step's call.
inline StepInfo step_from_json(const JsonReader& in, int wave, const std::string& digest) {
  in.allow_only(
      {"ops", "summary", "engine", "variant", "cut", "flops", "bytes", "microseconds", "candidates", "is_last_resort"});
  const std::optional<JsonReader> is_last_resort = in.find("is_last_resort");
  StepInfo step{.ops = strings_from_json(in["ops"]),
                .summary = in["summary"].string(),
                .engine = in["engine"].string(),
                .variant = in["variant"].string(),
                .cut = in["cut"].string(),
                .wave = wave,
                .flops = in["flops"].real(),
                .bytes = in["bytes"].real(),
                .microseconds = microseconds_in(in),
                .is_last_resort = is_last_resort && is_last_resort->boolean()};
  for (const JsonReader& rival : in["candidates"].items()) {
    rival.allow_only({"engine", "variant", "microseconds", "failure"});
    const std::optional<JsonReader> failure = rival.find("failure");
    step.candidates.push_back({digest, rival["engine"].string(), rival["variant"].string(), microseconds_in(rival),
                               failure ? failure->string() : ""});
  }
  return step;
}

}  // namespace weft::detail
