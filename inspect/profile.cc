#include "kerf/inspect/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <thread>

#include "inspect/advice.h"
#include "inspect/limits.h"
#include "inspect/subject.h"
#include "ir/buffer.h"
#include "ir/cost.h"
#include "ir/phases.h"
#include "ir/symbols.h"
#include "ir/text.h"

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

// In float32 multiply-adds on whole vectors, or what takes as long.
double Arithmetic(const ir::Instruction& launch, const ir::Machine& machine) {
  if (launch.op != ir::Op::kFusion) return 0;
  auto work = static_cast<double>(Multiplications(launch));
  if (const ir::Instruction* product = ProductIn(launch))
    work /= static_cast<double>(
        machine.narrow.Terms(product->operands[0].dtype(), product->operands[1].dtype()));
  // Both of Winograd's methods multiply less than the plain formula does.
  if (const auto* plan = launch.schedule.plan<ir::WinogradPlan>())
    work *= std::pow(static_cast<double>(plan->side + 2) / static_cast<double>(3 * plan->side), 2);
  if (launch.schedule.plan<ir::PairsPlan>() != nullptr) work *= 2.0 / 3;
  for (const ir::Instruction& op : launch.body().instructions()) {
    if (!IsElementwise(op.op)) continue;
    // About half of such a function's instructions need a multiplier.
    work += static_cast<double>(
                op.result().type().size() *
                (IsTranscendental(op.op) ? machine.costs.instructions_per_transcendental / 2 : 1)) /
            2;
  }
  return work;
}

// Describes the launches, in the order of the probes' numbers.
class Lister {
 public:
  Lister(const ir::Function& planned, const ir::Machine& machine, Profile& profile)
      : machine_(machine),
        limits_(machine.threads, machine.vector_bytes),
        phases_(ir::PhasesOf(planned)),
        profile_(profile) {
    profile.peak_gflops_per_second = limits_.flops_per_millisecond() / 1e6;
    for (const ir::Instruction& launch : planned.instructions()) {
      if (IsLaunch(launch)) all_weights_ += WeightBytes(launch.operands);
    }
    List(planned, 0, 1);
  }

 private:
  void List(const ir::Function& function, int depth, int64_t repeats) {
    for (const ir::Instruction& launch : function.instructions()) {
      if (!IsLaunch(launch)) continue;
      const std::optional<ir::KernelPlan>& plan = launch.schedule.kernel;
      const ir::Phase phase = phases_[profile_.kernels.size()];
      Profile::Kernel& kernel = profile_.kernels.emplace_back(
          LayerOf(launch, phase), Summary(launch), plan ? Describe(*plan) : DescribeTrips(launch),
          ToString(launch.result().type()), depth, std::string(Name(phase)));
      if (IsControlFlow(launch.op)) {
        for (size_t i = 0; i < launch.regions.size(); ++i)
          List(*launch.regions[i], depth + 1, repeats * TripCount(launch, i));
      } else if (!HasSymbols(launch)) {  // Otherwise only the most that it could be is known.
        kernel.cost = CostOf(launch, repeats);
      }
    }
  }

  // An update counts for the layer that first read the largest of its weights.
  std::string LayerOf(const ir::Instruction& launch, ir::Phase phase) {
    std::string layer(ir::ScopeParts(launch.scope).layer);
    int64_t largest = 0;
    for (const ir::Value x : launch.operands) {
      const ir::Parameter* const parameter = ParameterBehind(x);
      if (parameter == nullptr || !parameter->is_variable) continue;
      if (phase != ir::Phase::kUpdate) {
        readers_.try_emplace(parameter, layer);
      } else if (readers_.contains(parameter) && x.type().bytes() > largest) {
        largest = x.type().bytes();
        layer = readers_[parameter];
      }
    }
    return layer;
  }

  // Weights come once, from a cache that holds all of the model's. The rest comes from one that
  // holds the kernel's own.
  Profile::Cost CostOf(const ir::Instruction& launch, int64_t repeats) {
    const int64_t bytes = BytesMoved(launch),
                  weights = std::min(WeightBytes(launch.operands), bytes);
    const auto milliseconds = [&](int64_t moved, int64_t working_set) {
      return moved == 0 ? 0 : static_cast<double>(moved) / limits_.BytesPerMillisecond(working_set);
    };
    return {
        .flops = 2 * repeats * Multiplications(launch),
        .bytes = repeats * bytes,
        .arithmetic_milliseconds = 2 * static_cast<double>(repeats) * Arithmetic(launch, machine_) /
                                   limits_.flops_per_millisecond(),
        .memory_milliseconds =
            milliseconds(weights, all_weights_) + milliseconds(repeats * bytes - weights, bytes)};
  }

  const ir::Machine& machine_;
  Limits limits_;
  const std::vector<ir::Phase> phases_;
  Profile& profile_;
  int64_t all_weights_ = 0;
  std::map<const ir::Parameter*, std::string> readers_;
};

void SumUp(Profile& profile) {
  std::map<std::string, Profile::Layer> layers;
  for (const Profile::Kernel& kernel : profile.kernels) {
    auto& [name, cost, forward, backward, update] = layers[kernel.layer];
    name = kernel.layer;
    cost.milliseconds += kernel.cost.milliseconds;
    cost.flops += kernel.cost.flops;
    cost.bytes += kernel.cost.bytes;
    cost.arithmetic_milliseconds += kernel.cost.arithmetic_milliseconds;
    cost.memory_milliseconds += kernel.cost.memory_milliseconds;
    (kernel.phase == "forward" ? forward : (kernel.phase == "backward" ? backward : update)) +=
        kernel.cost.milliseconds;
    profile.milliseconds += kernel.cost.milliseconds;
  }
  for (const auto& [name, layer] : layers) profile.layers.push_back(layer);
  std::ranges::stable_sort(profile.layers, std::greater(),
                           [](const Profile::Layer& layer) { return layer.cost.milliseconds; });
}

}  // namespace

double Profile::Cost::share_of_limit() const {
  return milliseconds > 0
             ? std::min(std::max(arithmetic_milliseconds, memory_milliseconds) / milliseconds, 1.0)
             : 0;
}

Profile MeasureProfile(const Program& program, const Samples& batch,
                       const ProfileOptions& options) {
  const Subject subject(program, batch, options.train);
  Stopwatches stopwatches;
  ProbedProgram probed(subject, [&](int64_t launch, bool is_after, void* const* /*arguments*/) {
    stopwatches.Probe(launch, is_after);
  });
  Profile profile;
  const Lister lister(probed.planned(), probed.machine(), profile);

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
  profile.advice = Advise(profile, probed.planned(), probed.machine(), options.train);
  return profile;
}

}  // namespace kerf::inspect
