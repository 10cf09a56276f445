// A profile as a table, as JSON and as a trace.
#include <fmt/format.h>

#include <algorithm>

#include "kerf/base/config.h"
#include "kerf/inspect/profile.h"

namespace kerf::inspect {
namespace {

double GigaflopsPerSecond(const Profile::Cost& cost) {
  return cost.milliseconds > 0 ? static_cast<double>(cost.flops) / cost.milliseconds / 1e6 : 0;
}

std::string Label(const std::string& layer) {
  return layer.empty() ? "(in no layer)" : fmt::format("{:?}", layer);
}

std::string BoundOf(const Profile::Cost& cost) {
  if (cost.share_of_limit() == 0) return "";
  return cost.is_memory_bound() ? "memory" : "arithmetic";
}

std::string Columns(const Profile::Cost& cost, double total) {
  const std::string bound = BoundOf(cost);
  return fmt::format("{:9.4f} {:5.1f}% {:>8} {:9.3f}  {:10} {:>8}", cost.milliseconds,
                     100 * cost.milliseconds / total,
                     cost.flops > 0 ? fmt::format("{:.1f}", GigaflopsPerSecond(cost)) : "",
                     static_cast<double>(cost.bytes) / 1e6, bound,
                     bound.empty() ? "" : fmt::format("{:.0f}%", 100 * cost.share_of_limit()));
}

Config WithCost(Config::Object members, const Profile::Cost& cost, double total) {
  members.insert(members.end(), {{"ms", cost.milliseconds},
                                 {"share", cost.milliseconds / total},
                                 {"gflops_per_second", GigaflopsPerSecond(cost)},
                                 {"flops", cost.flops},
                                 {"bytes", cost.bytes},
                                 {"bound", BoundOf(cost)},
                                 {"share_of_limit", cost.share_of_limit()}});
  return members;
}

Config Describe(const Profile::Kernel& kernel, double total) {
  return WithCost({{"layer", kernel.layer},
                   {"ops", kernel.ops},
                   {"implementation", kernel.implementation},
                   {"result", kernel.result},
                   {"depth", kernel.depth},
                   {"phase", kernel.phase}},
                  kernel.cost, total);
}

}  // namespace

std::string Profile::ToTable() const {
  constexpr std::string_view kHeading = "       ms  share  GFLOP/s        MB  bound by   of limit";
  size_t ops_width = 0, implementation_width = 0, result_width = 0;
  for (const Kernel& kernel : kernels) {
    ops_width = std::max(ops_width, kernel.ops.size() + 2 * kernel.depth);
    implementation_width = std::max(implementation_width, kernel.implementation.size());
    result_width = std::max(result_width, kernel.result.size());
  }
  const bool trains = std::ranges::any_of(
      layers, [](const Layer& layer) { return layer.backward_milliseconds > 0; });
  std::string text =
      fmt::format("{}{}  Layer\n", kHeading, trains ? "   forward  backward    update" : "");
  for (const auto& [name, cost, forward, backward, update] : layers) {
    text += fmt::format(
        "{}{}  {}\n", Columns(cost, milliseconds),
        trains ? fmt::format(" {:9.4f} {:9.4f} {:9.4f}", forward, backward, update) : "",
        Label(name));
  }
  text += fmt::format("\n{}  Kernel\n", kHeading);
  for (const Kernel& kernel : kernels) {
    text += fmt::format("{}  {:{}}  {:{}}  {:{}}  {}\n", Columns(kernel.cost, milliseconds),
                        std::string(2 * kernel.depth, ' ') + kernel.ops, ops_width,
                        kernel.implementation, implementation_width, kernel.result, result_width,
                        Label(kernel.layer));
  }
  text += fmt::format("\n{:9.4f} ms in all. This machine peaks at {:.0f} GFLOP/s in float32.\n\n",
                      milliseconds, peak_gflops_per_second);
  text += advice.empty() ? "No change of precision, batch or width is likely to gain much.\n"
                         : "To try:\n";
  for (const std::string& each : advice) text += fmt::format("- {}\n", each);
  return text;
}

std::string Profile::ToJson() const {
  Config::List kernel_list, layer_list;
  for (const Kernel& kernel : kernels) kernel_list.push_back(Describe(kernel, milliseconds));
  for (const Layer& layer : layers) {
    layer_list.push_back(WithCost({{"layer", layer.name},
                                   {"forward_ms", layer.forward_milliseconds},
                                   {"backward_ms", layer.backward_milliseconds},
                                   {"update_ms", layer.update_milliseconds}},
                                  layer.cost, milliseconds));
  }
  return Config{{"ms", milliseconds},
                {"kernels", kernel_list},
                {"layers", layer_list},
                {"peak_gflops_per_second", peak_gflops_per_second},
                {"advice", advice}}
             .ToJson() +
         '\n';
}

std::string Profile::ToTrace() const {
  Config::List events;
  double start = 0;
  for (auto kernel = kernels.begin(); kernel != kernels.end(); ++kernel) {
    double duration = kernel->cost.milliseconds;
    for (auto inner = kernel + 1; inner != kernels.end() && inner->depth > kernel->depth; ++inner) {
      duration += inner->cost.milliseconds;
    }
    events.push_back({{"name", kernel->layer + ' ' + kernel->ops},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", 1e3 * start},
                      {"dur", 1e3 * duration},
                      {"args", Describe(*kernel, milliseconds)}});
    start += kernel->cost.milliseconds;
  }
  return Config{{"traceEvents", events}, {"displayTimeUnit", "ms"}}.ToJson() + '\n';
}

}  // namespace kerf::inspect
