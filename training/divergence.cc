#include "training/divergence.h"

#include <fmt/format.h>

#include <cmath>
#include <filesystem>

#include "runtime/storage.h"
#include "tensor/compiled.h"

namespace kerf::training {
namespace {

template <typename Predicate>
int64_t CountElements(const Variable& variable, Predicate predicate) {
  if (!IsFloat(variable.dtype())) return 0;
  const Array& contents = tensor::StorageOf(variable)->contents();
  return contents.dtype() == DType::kFloat64
             ? std::ranges::count_if(contents.values<double>(), predicate)
             : std::ranges::count_if(contents.AsType(DType::kFloat32).values<float>(), predicate);
}

int64_t CountNotFinite(const Variable& variable) {
  return CountElements(variable, [](auto x) { return !std::isfinite(x); });
}

}  // namespace

DivergenceWatch::DivergenceWatch(std::vector<Variable> variables)
    : variables_(std::move(variables)) {
  std::ranges::transform(variables_, std::back_inserter(counts_), CountNotFinite);
}

std::optional<std::string> DivergenceWatch::FindDiverged() const {
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (CountNotFinite(variables_[i]) > counts_[i]) return variables_[i].path();
  }
  return std::nullopt;
}

void RefuseToReplaceWithDiverged(const Model& model, const std::string& path) {
  std::error_code absent;
  if (std::filesystem::file_size(path, absent) == 0 || absent) return;
  for (const Variable& weight : model.weights()) {
    if (CountElements(weight, [](auto x) { return !(x < INFINITY); }) == 0) continue;
    throw Error(fmt::format(
        "The weight \"{}\" is not finite, so the model does not replace \"{}\". To keep it all the "
        "same, save it under a new name.",
        weight.path(), path));
  }
}

}  // namespace kerf::training
