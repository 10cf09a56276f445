#include "cli/safeguard.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "training/callbacks/progress.h"

namespace kerf::cli {
namespace {

[[noreturn]] void RefuseDivergence(const std::string& fault) {
  throw Error(fmt::format(
      "{}, so nothing is saved to --output. Look for NaN in the data, scale it, or lower the "
      "learning rate. --check-finite names the layer.",
      fault));
}

void StartAfresh(const Optimizer& optimizer, const Model& model) {
  const Ref<Optimizer> fresh = GetOptimizer(SerializeOptimizer(optimizer));
  fresh->Build(model.trainable_weights());
  const std::vector<Variable> values = fresh->variables();
  for (size_t i = 0; const Variable& variable : optimizer.variables())
    variable.Assign(values.at(i++).value());
}

}  // namespace

void Safeguard::OnTrainBegin() {
  weights_ = training::DivergenceWatch(model_.weights());
  optimizer_ = training::DivergenceWatch(model_.optimizer()->variables());
  if (o_.monitor.empty()) return;
  std::vector<std::string> keys;
  for (const auto& [key, value] : model_.GetMetricsResult()) {
    keys.push_back(key);
    if (o_.validates) keys.push_back("val_" + key);
  }
  if (std::ranges::count(keys, o_.monitor) > 0) return;
  throw Error(fmt::format("--monitor is \"{}\", but this run measures only {}.", o_.monitor,
                          fmt::join(keys, ", ")));
}

void Safeguard::OnEpochEnd(int64_t epoch, Logs& logs) {
  if (const std::optional<std::string> fault = FindFault(logs)) {
    if (o_.restores_best && has_best_) return;
    has_good_steps_ = false;
    RefuseDivergence(fmt::format("{} in epoch {}", *fault, epoch + 1));
  }
  if (const auto measure = logs.find(o_.monitor); measure != logs.end()) {
    if (!has_best_ && std::isnan(measure->second)) {
      throw Error(fmt::format("{} is NaN, so no epoch can be the best. Look for NaN in its data.",
                              o_.monitor));
    }
    has_best_ = true;
  }
  good_weights_.clear();
  if (epoch + 1 < params().epochs) good_weights_ = model_.GetWeights();
}

std::vector<Array> Safeguard::GetState() const { return {Array::Full({}, has_best_ ? 1 : 0)}; }

void Safeguard::SetState(const std::vector<Array>& state) { has_best_ = state[0].At(0) != 0; }

std::optional<std::string> Safeguard::FindFault(const Logs& logs) const {
  if (const auto loss = logs.find("loss"); loss != logs.end() && !std::isfinite(loss->second))
    return std::isnan(loss->second) ? "The loss is NaN" : "The loss is infinite";
  if (const std::optional<std::string> weight = weights_.FindDiverged())
    return fmt::format("The weight \"{}\" is not finite", *weight);
  return std::nullopt;
}

void Safeguard::Save(const std::string& path) const {
  if (const std::optional<std::string> fault = FindFault()) RefuseDivergence(*fault);
  if (optimizer_.FindDiverged()) {
    StartAfresh(*model_.optimizer(), model_);
    training::Say("The optimizer's state had diverged, so the model is saved with a fresh one.");
  }
  model_.Save(path);
}

bool Safeguard::SaveWhatWasLearnt(const std::string& path) const {
  if (!has_good_steps_ || FindFault()) {
    if (good_weights_.empty()) return false;
    model_.SetWeights(good_weights_);
  }
  Save(path);
  return true;
}

}  // namespace kerf::cli
