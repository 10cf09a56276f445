#include "kerf/inspect/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include "inspect/subject.h"
#include "ir/buffer.h"
#include "ir/cost.h"
#include "ir/symbols.h"
#include "ir/text.h"
#include "kerf/base/config.h"

namespace kerf::inspect {
namespace {

using Clock = std::chrono::steady_clock;

// Times the launches on the calling thread. Other threads do the same work beside it.
class Stopwatches {
 public:
  void Reset(size_t launches) { totals_.assign(launches, {}); }
  const std::vector<Clock::duration>& totals() const { return totals_; }

  void Probe(int64_t launch, bool is_after) {
    if (std::this_thread::get_id() != thread_) return;
    const Clock::time_point now = Clock::now();
    if (!open_.empty()) totals_[open_.back()] += now - last_;
    is_after ? open_.pop_back() : open_.push_back(launch);
    last_ = now;
  }

 private:
  const std::thread::id thread_ = std::this_thread::get_id();
  std::vector<Clock::duration> totals_;
  std::vector<int64_t> open_;  // A launch, inside the loops that it is in.
  Clock::time_point last_;
};

int64_t BytesMoved(const ir::Instruction& launch) {
  if (launch.op == ir::Op::kFusion) return ir::BytesMoved(launch.body());
  int64_t bytes = 0;
  for (const ir::Value x : launch.operands) bytes += x.type().bytes();
  for (const ir::Value x : launch.results) bytes += x.type().bytes();
  return bytes;
}

std::string DescribeTrips(const ir::Instruction& op) {
  if (op.op == ir::Op::kScan) return fmt::format("{} iterations", ToString(LengthOf(op)));
  if (op.op != ir::Op::kParallel) return "";
  return fmt::format("{} parts{}", op.as<ir::Parts>().count,
                     op.schedule.tasks > 0 ? ", shared out" : "");
}

// In the order of the probes' numbers.
void ListKernels(const ir::Function& function, int depth, int64_t repeats, Profile& profile) {
  for (const ir::Instruction& launch : function.instructions()) {
    if (!IsLaunch(launch)) continue;
    const std::optional<ir::KernelPlan>& plan = launch.schedule.kernel;
    Profile::Kernel& kernel = profile.kernels.emplace_back(
        launch.scope, Summary(launch), plan ? Describe(*plan) : DescribeTrips(launch),
        ToString(launch.result().type()), depth);
    if (IsControlFlow(launch.op)) {
      for (size_t i = 0; i < launch.regions.size(); ++i)
        ListKernels(*launch.regions[i], depth + 1, repeats * TripCount(launch, i), profile);
    } else if (!HasSymbols(launch)) {  // Otherwise only the most that it could be is known.
      kernel.cost = {0, 2 * repeats * Multiplications(launch), repeats * BytesMoved(launch)};
    }
  }
}

void SumUp(Profile& profile) {
  std::map<std::string, Profile::Cost> layers;
  for (const Profile::Kernel& kernel : profile.kernels) {
    Profile::Cost& cost = layers[kernel.layer];
    cost.milliseconds += kernel.cost.milliseconds;
    cost.flops += kernel.cost.flops;
    cost.bytes += kernel.cost.bytes;
    profile.milliseconds += kernel.cost.milliseconds;
  }
  for (const auto& [name, cost] : layers) profile.layers.push_back({name, cost});
  std::ranges::stable_sort(profile.layers, std::greater(),
                           [](const Profile::Layer& layer) { return layer.cost.milliseconds; });
}

double GigaflopsPerSecond(const Profile::Cost& cost) {
  return cost.milliseconds > 0 ? static_cast<double>(cost.flops) / cost.milliseconds / 1e6 : 0;
}

std::string Columns(const Profile::Cost& cost, double total) {
  return fmt::format("{:9.4f} {:5.1f}% {:>8} {:9.3f}", cost.milliseconds,
                     100 * cost.milliseconds / total,
                     cost.flops > 0 ? fmt::format("{:.1f}", GigaflopsPerSecond(cost)) : "",
                     static_cast<double>(cost.bytes) / 1e6);
}

Config WithCost(Config::Object members, const Profile::Cost& cost, double total) {
  members.insert(members.end(), {{"ms", cost.milliseconds},
                                 {"share", cost.milliseconds / total},
                                 {"gflops_per_second", GigaflopsPerSecond(cost)},
                                 {"flops", cost.flops},
                                 {"bytes", cost.bytes}});
  return members;
}

Config Describe(const Profile::Kernel& kernel, double total) {
  return WithCost({{"layer", kernel.layer},
                   {"ops", kernel.ops},
                   {"implementation", kernel.implementation},
                   {"result", kernel.result},
                   {"depth", kernel.depth}},
                  kernel.cost, total);
}

}  // namespace

Profile MeasureProfile(const Program& program, const Samples& batch,
                       const ProfileOptions& options) {
  const Subject subject(program, batch, options.train);
  Stopwatches stopwatches;
  ProbedProgram probed(subject, [&](int64_t launch, bool is_after, void* const* /*arguments*/) {
    stopwatches.Probe(launch, is_after);
  });
  Profile profile;
  ListKernels(probed.planned(), 0, 1, profile);

  constexpr size_t kMostCalls = 10'000;
  std::vector<std::vector<Clock::duration>> calls;
  const auto measure = [&](double seconds) {
    calls.clear();
    const auto end = Clock::now() + std::chrono::duration<double>(seconds);
    while (calls.empty() || (Clock::now() < end && calls.size() < kMostCalls)) {
      stopwatches.Reset(profile.kernels.size());
      probed.Run();
      calls.push_back(stopwatches.totals());
    }
  };
  measure(options.seconds / 4);  // To warm up.
  measure(options.seconds);
  for (size_t launch = 0; launch < profile.kernels.size(); ++launch) {
    const auto middle = calls.begin() + std::ssize(calls) / 2;
    std::ranges::nth_element(calls, middle, {}, [&](const auto& call) { return call[launch]; });
    profile.kernels[launch].cost.milliseconds =
        std::chrono::duration<double, std::milli>((*middle)[launch]).count();
  }
  SumUp(profile);
  return profile;
}

std::string Profile::ToTable() const {
  constexpr std::string_view kHeading = "       ms  share  GFLOP/s        MB";
  size_t ops_width = 0, implementation_width = 0, result_width = 0;
  for (const Kernel& kernel : kernels) {
    ops_width = std::max(ops_width, kernel.ops.size() + 2 * kernel.depth);
    implementation_width = std::max(implementation_width, kernel.implementation.size());
    result_width = std::max(result_width, kernel.result.size());
  }
  std::string text = fmt::format("{}  Kernel\n", kHeading);
  for (const Kernel& kernel : kernels) {
    text += fmt::format("{}  {:{}}  {:{}}  {:{}}  {:?}\n", Columns(kernel.cost, milliseconds),
                        std::string(2 * kernel.depth, ' ') + kernel.ops, ops_width,
                        kernel.implementation, implementation_width, kernel.result, result_width,
                        kernel.layer);
  }
  text += fmt::format("\n{}  Layer\n", kHeading);
  for (const Layer& layer : layers) {
    text += fmt::format("{}  {:?}\n", Columns(layer.cost, milliseconds), layer.name);
  }
  return text + fmt::format("\n{:9.4f} ms in all\n", milliseconds);
}

std::string Profile::ToJson() const {
  Config::List kernel_list, layer_list;
  for (const Kernel& kernel : kernels) kernel_list.push_back(Describe(kernel, milliseconds));
  for (const Layer& layer : layers) {
    layer_list.push_back(WithCost({{"layer", layer.name}}, layer.cost, milliseconds));
  }
  return Config{{"ms", milliseconds}, {"kernels", kernel_list}, {"layers", layer_list}}.ToJson() +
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
