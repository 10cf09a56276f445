// `kerf bench` times the program that Predict or Fit runs for each batch.
#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <random>

#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/samples.h"
#include "formats/file.h"
#include "training/trainer.h"

namespace kerf::cli {
namespace {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }
  double Lap() {
    const Clock::time_point previous = std::exchange(start_, Clock::now());
    return std::chrono::duration<double, std::milli>(start_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Floats from 0 to 1 suit every loss, and the integers 0 and 1 every vocabulary and set of classes.
Array RandomArray(const TensorSpec& spec, std::mt19937& random) {
  Array array = Array::Uninitialized(spec.shape);
  std::uniform_real_distribution<float> uniform(0, 1);
  for (float& x : array.values<float>()) {
    x = IsFloat(spec.dtype) ? uniform(random) : std::round(uniform(random));
  }
  return array.AsType(spec.dtype);
}

// The sorted times of calls over about `seconds`, and of at least `fewest`.
template <typename Call>
std::vector<double> TimeCalls(const Call& call, double seconds, size_t fewest) {
  constexpr size_t kMostCalls = 100'000;
  std::vector<double> times;
  const Stopwatch total;
  while (times.size() < fewest ||
         (total.milliseconds() < seconds * 1e3 && times.size() < kMostCalls)) {
    const Stopwatch one;
    call();
    times.push_back(one.milliseconds());
  }
  std::ranges::sort(times);
  return times;
}

// getrusage would count the process that started this one too.
double PeakResidentMebibytes() {
  constexpr std::string_view kKey = "VmHWM:";
  const std::string status(formats::AsText(formats::ReadFile("/proc/self/status")));
  return std::stod(status.substr(status.find(kKey) + kKey.size())) / 1024;
}

}  // namespace

void Bench(const Flags& flags) {
  Stopwatch stopwatch;
  const Ref<Model> model = OpenModel(flags, {.needs_loss = flags.train});
  const double load_ms = stopwatch.Lap();

  const TensorSpecs batch = FlaggedBatch(flags, *model);
  const auto mode = flags.train ? training::Mode::kTrain : training::Mode::kPredict;
  const auto program = training::Trainer::Of(*model).ProgramFor(mode, batch);
  const double compile_ms = stopwatch.Lap();

  std::mt19937 random;
  std::vector<Array> arrays;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  batch.ForEach([&](const TensorSpec& spec) {
    inputs.push_back(arrays.emplace_back(RandomArray(spec, random)).bytes());
  });
  program->outputs().ForEach([&](const TensorSpec& spec) {
    outputs.push_back(arrays.emplace_back(Array::Uninitialized(spec.shape, spec.dtype)).bytes());
  });
  const auto call = [&] { program->Run(inputs, outputs); };

  const double first_call_ms = TimeCalls(call, 0, 1)[0];
  constexpr double kWarmUpShare = 0.25;
  TimeCalls(call, flags.seconds * kWarmUpShare, 1);
  const std::vector<double> times = TimeCalls(call, flags.seconds, 5);

  const Config report = {{"median_ms", times[times.size() / 2]},
                         {"min_ms", times.front()},
                         {"p90_ms", times[times.size() * 9 / 10]},
                         {"calls", times.size()},
                         {"load_ms", load_ms},
                         {"compile_ms", compile_ms},
                         {"first_call_ms", first_call_ms},
                         {"peak_rss_mib", PeakResidentMebibytes()}};
  if (flags.json) return fmt::println("{}", report.ToJson());
  for (const auto& [key, value] : report.members())
    fmt::println("{}: {:.6g}", key, value.As<double>());
}

}  // namespace kerf::cli
