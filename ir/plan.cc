#include "ir/plan.h"

#include <fmt/format.h>

namespace kerf::ir {
namespace {

template <typename... Plans>
void EmplaceNamed(std::string_view name, std::optional<std::variant<Plans...>>& plan) {
  ((name == Plans::kName ? void(plan = Plans()) : void()), ...);
}

}  // namespace

std::optional<KernelPlan> PlanNamed(std::string_view name) {
  std::optional<KernelPlan> plan;
  EmplaceNamed(name, plan);
  return plan;
}

std::string Describe(const KernelPlan& plan) {
  if (const auto* onednn = std::get_if<OneDnnPlan>(&plan)) return "onednn " + onednn->primitive;
  if (const auto* tiles = std::get_if<TilesPlan>(&plan)) {
    return fmt::format("llvm tiles {}x{}", tiles->rows, tiles->columns);
  }
  if (const auto* winograd = std::get_if<WinogradPlan>(&plan)) {
    return fmt::format("llvm winograd {0}x{0}", winograd->side);
  }
  return std::visit([](const auto& kind) { return fmt::format("llvm {}", kind.kName); }, plan);
}

}  // namespace kerf::ir
