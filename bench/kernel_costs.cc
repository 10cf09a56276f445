// Times each kind of kernel over shapes, types and thread counts, and fits the cost model's
// constants to the times. It prints them as a row for codegen/families.cc, and says what the
// choices among the kinds lose before and after.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <span>

#include "bench/kernel_cases.h"
#include "ir/buffer.h"
#include "runtime/compiler.h"
#include "runtime/cores.h"

namespace kerf::runtime {
namespace {

using ir::CostModel;
using Clock = std::chrono::steady_clock;

constexpr std::pair<const char*, double CostModel::*> kFitted[] = {

    {"own_cache_bytes_per_cycle", &CostModel::own_cache_bytes_per_cycle},
    {"shared_cache_bytes_per_cycle", &CostModel::shared_cache_bytes_per_cycle},
    {"memory_bytes_per_cycle", &CostModel::memory_bytes_per_cycle},
    {"barrier_cycles", &CostModel::barrier_cycles},
    {"channelwise_cycles", &CostModel::channelwise_cycles},
    {"copy_cycles", &CostModel::copy_cycles},
    {"reorder_cycles", &CostModel::reorder_cycles},
    {"library_call_cycles", &CostModel::library_call_cycles},
    {"library_product_cycles", &CostModel::library_product_cycles},
    {"library_channelwise_cycles", &CostModel::library_channelwise_cycles},
    {"paired_product_cycles", &CostModel::paired_product_cycles},
    {"paired_row_cycles", &CostModel::paired_row_cycles},
    {"paired_sum_cycles", &CostModel::paired_sum_cycles},
    {"paired_weight_cycles", &CostModel::paired_weight_cycles}};

enum Kind : uint8_t { kTiles, kPairs, kOneDnn };
constexpr const char* kKindNames[] = {"llvm", "pairs", "onednn"};

template <typename Work>
double LeastSeconds(std::chrono::milliseconds turn, Work work) {
  Clock::duration least = Clock::duration::max();
  for (Clock::time_point now = Clock::now(), end = now + turn; now < end;) {
    work();
    const Clock::time_point start = std::exchange(now, Clock::now());
    least = std::min(least, now - start);
  }
  return std::chrono::duration<double>(least).count();
}

// Each multiplication waits three cycles for the last.
double CyclesPerSecond() {
  constexpr int kLength = 1 << 18;
  return 3 * kLength / LeastSeconds(std::chrono::milliseconds(100), [] {
           uint64_t x = 3;
           for (int i = 0; i < kLength; ++i) {
             x *= x;
             asm volatile("" : "+r"(x));
           }
         });
}

// With kernels of that kind alone.
std::shared_ptr<const ir::Function> Plan(const ir::Function& function, Kind kind,
                                         const ir::Machine& machine) {
  if (kind == kOneDnn)
    return Compiler({.backend = Backend::kOneDnn, .cache = false}, machine).Plan(function);
  codegen::TileTarget tiles(machine, /*winograd=*/false);
  codegen::PairTarget pairs(machine);
  codegen::LoopTarget loops(machine);
  const passes::Targets targets = {{kind == kPairs ? static_cast<ir::Target*>(&pairs) : &tiles},
                                   &tiles};
  return Checked(
      passes::RunPasses(function, passes::Pipeline({.kernels = targets,
                                                    .loops = &loops,
                                                    .machine = machine,
                                                    .products = {.lowers_float32 = true}})));
}

bool HasKernelOf(Kind kind, const ir::Function& planned) {
  return std::ranges::any_of(ir::AllLaunches(planned), [&](const ir::Instruction* launch) {
    return kind == kPairs ? !!launch->schedule.plan<ir::PairsPlan>()
                          : (kind == kOneDnn ? !!launch->schedule.plan<ir::OneDnnPlan>()
                                             : launch->schedule.cycles > 0);
  });
}

// A program of one op, on one kind of kernel.
class Trial {
 public:
  Trial(const ir::Function& function, Kind kind, const ir::Machine& machine) : kind_(kind) {
    const Compiler compiler({.backend = Backend::kOneDnn, .cache = false}, machine);
    const auto planned = kind == kOneDnn ? compiler.Plan(function) : Plan(function, kind, machine);
    const auto executable = NativeExecutable(SignatureOf(function), compiler.Link(planned));
    std::vector<std::shared_ptr<Storage>> variables;
    std::minstd_rand random(1);
    for (const auto& [x, name, is_variable] : function.parameters()) {
      std::vector<float> values(x.type().size());
      for (float& value : values) value = std::uniform_real_distribution<float>(0, 100)(random);
      const Array& array = arrays_.emplace_back(Array(x.shape(), values).AsType(x.dtype()));
      is_variable ? variables.push_back(std::make_shared<Storage>(array))
                  : inputs_.push_back(array.bytes());
    }
    outputs_.push_back(arrays_.emplace_back(Array::Zeros(function.results()[0].shape())).bytes());
    runner_ = Checked(executable->Bind(variables));
  }

  void TakeTurn() {
    const double seconds =
        LeastSeconds(std::chrono::milliseconds(4), [&] { Check(runner_->Run(inputs_, outputs_)); });
    turns_.insert(std::ranges::lower_bound(turns_, seconds), seconds);
  }

  Kind kind() const { return kind_; }
  double seconds() const { return turns_[turns_.size() / 2]; }

 private:
  Kind kind_;
  std::vector<double> turns_;  // Sorted.
  std::vector<Array> arrays_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::unique_ptr<Runner> runner_;
};

// One case on so many threads.
struct Race {
  // In cycles, for each trial.
  std::vector<double> Estimates(const CostModel& costs) const {
    ir::Machine fitted = machine;
    fitted.costs = costs;
    std::vector<double> estimates;
    for (const Trial& trial : trials) {
      const auto planned = Plan(*function, trial.kind(), fitted);
      double& cycles = estimates.emplace_back(1);
      for (const ir::Instruction* launch : ir::AllLaunches(*planned))
        cycles += static_cast<double>(launch->schedule.cycles);
    }
    return estimates;
  }

  std::string name;
  std::unique_ptr<ir::Function> function;
  ir::Machine machine;
  std::vector<Trial> trials;
};

// Each takes many short turns, far apart, so that a busy moment does not decide.
std::vector<Race> Sweep() {
  constexpr int kTurns = 9;
  std::vector<Race> races;
  for (int threads = AvailableCores(); threads > 0; threads /= 2) {
    for (const auto& [name, build] : bench::Cases()) {
      Race& race =
          races.emplace_back(name, std::make_unique<ir::Function>(), codegen::HostMachine(threads));
      race.function->AddResult(build(*race.function));
      for (const Kind kind : {kTiles, kPairs, kOneDnn}) {
        if (HasKernelOf(kind, *Plan(*race.function, kind, race.machine)))
          race.trials.emplace_back(*race.function, kind, race.machine);
      }
    }
  }
  for (int turn = 0; turn < kTurns; ++turn) {
    for (Race& race : races) std::ranges::for_each(race.trials, &Trial::TakeTurn);
  }
  return races;
}

// Means of logarithms: of an estimate over its time, and of the choice's time over the best.
struct Misfit {
  double error = 0, loss = 0;

  // What a choice loses matters more than how far off its estimate is.
  double total() const { return error + 4 * loss; }
};

Misfit MisfitOf(std::span<const Race> races, const CostModel& costs, double clock,
                bool prints = false) {
  Misfit misfit;
  const auto count = static_cast<double>(races.size());
  for (const Race& race : races) {
    if (race.trials.empty()) continue;
    const std::vector<double> estimates = race.Estimates(costs);
    const Trial& chosen = race.trials[std::ranges::min_element(estimates) - estimates.begin()];
    const double loss =
        chosen.seconds() / std::ranges::min_element(race.trials, {}, &Trial::seconds)->seconds();
    misfit.loss += std::log(loss) / count;
    std::vector<std::string> cells;
    for (size_t i = 0; const Trial& trial : race.trials) {
      const double ratio = estimates[i++] / clock / trial.seconds();
      misfit.error += std::abs(std::log(ratio)) / count / static_cast<double>(estimates.size());
      cells.push_back(fmt::format("{} {:.0f} ({:.2f})", kKindNames[trial.kind()],
                                  1e6 * trial.seconds(), ratio));
    }
    if (prints)
      fmt::println("{:.2f}  {}, {} threads: {}", loss, race.name, race.machine.threads,
                   fmt::join(cells, ", "));
  }
  return misfit;
}

// One constant at a time, in ever smaller steps.
CostModel Fit(std::span<const Race> races, CostModel costs, double clock) {
  double least = MisfitOf(races, costs, clock).total();
  const auto improves = [&](double CostModel::* constant, double factor) {
    constexpr double kLeastGain = 1e-4;
    CostModel other = costs;
    other.*constant *= factor;
    const double misfit = MisfitOf(races, other, clock).total();
    if (misfit > least - kLeastGain) return false;
    costs = other, least = misfit;
    return true;
  };
  for (const double step : {1.4, 1.1, 1.03}) {
    for (const auto& [name, constant] : kFitted) {
      const double factor = improves(constant, step) ? step : 1 / step;
      while (improves(constant, factor)) continue;
    }
  }
  return costs;
}

void Run() {
  const double clock = CyclesPerSecond();
  const std::vector<Race> races = Sweep();
  const ir::Machine& machine = races[0].machine;
  const CostModel fitted = Fit(races, machine.costs, clock);
  fmt::println("The choice's time over the best; then each time in µs (and its estimate over it).");
  const Misfit after = MisfitOf(races, fitted, clock, /*prints=*/true),
               before = MisfitOf(races, machine.costs, clock);
  fmt::println(
      "At {:.2f} GHz, estimates were off by {:.1f}% and choices lost {:.1f}%. Now {:.1f}% and "
      "{:.1f}%:",
      clock / 1e9, 100 * before.error, 100 * before.loss, 100 * after.error, 100 * after.loss);
  std::vector fields = {fmt::format(".multiply_add_cycles = {}", fitted.multiply_add_cycles)};
  for (const auto& [name, constant] : kFitted)
    fields.push_back(fmt::format(".{} = {:.4g}", name, fitted.*constant));
  fmt::println("{{{:?}, {}, {}, {{{}}}}},", machine.cpu, machine.vector_bytes,
               machine.has_own_adders, fmt::join(fields, ", "));
}

}  // namespace
}  // namespace kerf::runtime

int main() { kerf::runtime::Run(); }
