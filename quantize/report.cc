#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "kerf/base/config.h"
#include "kerf/quantize/quantize.h"

namespace kerf {
namespace {

constexpr int64_t kLayersShown = 5;

Config Describe(const QuantizeReport::Version& version) {
  Config config = {{"bytes", version.bytes},
                   {"metrics", Config::Object(version.metrics.begin(), version.metrics.end())}};
  if (version.milliseconds) config.Set("ms", *version.milliseconds);
  return config;
}

}  // namespace

std::string QuantizeReport::ToText() const {
  std::string text = fmt::format("{:>12}{:>12}\n", "float32", "quantized");
  const auto row = [&](std::string_view name, double old, double now) {
    text += fmt::format("{:12.4f}{:12.4f}  {}\n", old, now, name);
  };
  row("MB", static_cast<double>(before.bytes) / 1e6, static_cast<double>(after.bytes) / 1e6);
  if (before.milliseconds && after.milliseconds)
    row("ms for one sample", *before.milliseconds, *after.milliseconds);
  for (const auto& [key, value] : before.metrics) row(key, value, after.metrics.at(key));

  if (!outputs.empty()) text += "\nThe outputs' errors:\n";
  std::vector<Output> worst = outputs;
  std::ranges::stable_sort(worst, std::greater(), &Output::error);
  for (const auto& [name, error] : worst | std::views::take(kLayersShown))
    text += fmt::format("{:11.2f}%  {:?}\n", 100 * error, name);

  const int64_t kept = std::ranges::count(layers, false, &Layer::is_quantized);
  text += fmt::format("\n{} of {} layers are quantized. The worst, by the error of their {}:\n",
                      std::ssize(layers) - kept, layers.size(),
                      outputs.empty() ? "weights" : "results");
  for (const auto& [name, error, is_quantized] : layers | std::views::take(kept + kLayersShown))
    text += fmt::format("{:11.2f}%  {:?}{}\n", 100 * error, name,
                        is_quantized ? "" : ", left in float32");
  return text;
}

std::string QuantizeReport::ToJson() const {
  Config::List of_outputs, of_layers;
  for (const auto& [name, error] : outputs)
    of_outputs.push_back(Config{{"name", name}, {"error", error}});
  for (const auto& [name, error, is_quantized] : layers)
    of_layers.push_back(Config{{"name", name}, {"error", error}, {"is_quantized", is_quantized}});
  return Config{{"before", Describe(before)},
                {"after", Describe(after)},
                {"outputs", of_outputs},
                {"layers", of_layers}}
      .ToJson();
}

}  // namespace kerf
