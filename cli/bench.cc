// `kerf bench` times the program that Predict or Fit runs for each batch.
#include <fmt/format.h>
#include <malloc.h>

#include <chrono>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/library.h"
#include "cli/open_program.h"
#include "cli/samples.h"
#include "formats/file.h"
#include "runtime/compile.h"
#include "tensor/program_source.h"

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

struct Timings {
  std::vector<double> times;  // Of one call in each block, sorted.
  int64_t calls = 0;
};

// Short calls are timed in blocks, beside which reading the clock is nothing.
template <typename Call>
Timings TimeCalls(const Call& call, double seconds, size_t fewest) {
  constexpr double kBlockMilliseconds = 0.2;
  Timings timings;
  const Stopwatch total;
  for (int64_t block = 1; timings.times.size() < fewest || total.milliseconds() < seconds * 1e3;) {
    const Stopwatch stopwatch;
    for (int64_t i = 0; i < block; ++i) call();
    const double each =
        timings.times.emplace_back(stopwatch.milliseconds() / static_cast<double>(block));
    timings.calls += block;
    if (each * static_cast<double>(block) < kBlockMilliseconds) block *= 2;
  }
  std::ranges::sort(timings.times);
  return timings;
}

// A figure of /proc/self/status. getrusage would count the process that started this one too.
double Mebibytes(std::string_view key) {
  const std::string status(formats::AsText(formats::ReadFile("/proc/self/status")));
  return std::stod(status.substr(status.find(key) + key.size())) / 1024;
}

// Times the first call, and then the warm ones.
template <typename Step>
Config Measure(const Step& step, const std::vector<Array>& batch, const TensorSpecs& results,
               const Flags& flags, Stopwatch& stopwatch) {
  std::vector<const void*> inputs;
  for (const Array& array : batch) inputs.push_back(array.bytes());
  std::vector<Array> memory;
  std::vector<void*> outputs;
  results.ForEach([&](const TensorSpec& spec) {
    outputs.push_back(memory.emplace_back(Array::Uninitialized(spec.shape, spec.dtype)).bytes());
  });
  const auto call = [&] { step(inputs, outputs); };
  call();
  const double first_call_ms = stopwatch.Lap();

  constexpr double kWarmUpShare = 0.25;
  TimeCalls(call, flags.seconds * kWarmUpShare, 0);
  const auto [times, calls] = TimeCalls(call, flags.seconds, 1);
  malloc_trim(0);
  return {{"median_ms", times[times.size() / 2]},   {"min_ms", times.front()},
          {"p90_ms", times[times.size() * 9 / 10]}, {"calls", calls},
          {"first_call_ms", first_call_ms},         {"peak_rss_mib", Mebibytes("VmHWM:")},
          {"rss_mib", Mebibytes("VmRSS:")}};
}

Config BenchProgram(const Flags& flags) {
  Stopwatch stopwatch;
  std::optional<Program> program = OpenProgram(flags, {.needs_loss = flags.train});
  const double load_ms = stopwatch.Lap();

  const Samples samples = OneBatch(flags, *program);
  const Arrays batch = {samples.x, samples.y, samples.sample_weight};
  const tensor::ProgramSource& source = program->source();
  source.RequireCompilable();
  stopwatch.Lap();
  tensor::TracedFunction traced =
      flags.train ? source.TraceTraining(tensor::SpecsOf(batch), /*gives_logs=*/false)
                  : source.TracePrediction(tensor::SpecsOf(samples.x));
  const std::shared_ptr<const ir::Function> function = traced.function;
  tensor::Compiled compiled(std::move(traced), flags.runtime);
  const double compile_ms = stopwatch.Lap();

  if (!flags.train) {  // As with a Predictor.
    compiled.Detach();
    program.reset();
  }
  const auto step = [&](const auto& inputs, const auto& outputs) {
    compiled.knows_outputs() ? compiled.Run(inputs, outputs)
                             : static_cast<void>(compiled.Compute(inputs));
  };
  Config report =
      Measure(step, batch.Flatten(), compiled.knows_outputs() ? compiled.outputs() : TensorSpecs(),
              flags, stopwatch);
  report.Set("load_ms", load_ms);
  report.Set("compile_ms", compile_ms);
  report.Set("flops", runtime::NominalFlops(*function));
  return report;
}

Config BenchLibrary(const Flags& flags) {
  if (!flags.data.empty() || !flags.shapes.empty()) {
    throw Error(
        "A library is timed on random numbers of its own shapes, and takes neither --input nor "
        "--shape.");
  }
  Stopwatch stopwatch;
  Library library(flags);
  const double load_ms = stopwatch.Lap();
  const kerf_signature& signature = library.signature(flags.train);
  const int64_t batch = flags.batch.value_or(std::max<int64_t>(signature.batch, 1));
  const Arrays inputs = RandomArrays(SpecsOf(signature, /*outputs=*/false, batch));
  const auto step = [&](const auto& given, const auto& outputs) {
    library.Run(flags.train, batch, given, outputs);
  };
  stopwatch.Lap();
  Config report = Measure(step, inputs.Flatten(), SpecsOf(signature, /*outputs=*/true, batch),
                          flags, stopwatch);
  report.Set("load_ms", load_ms);
  report.Set("compile_ms", 0);
  return report;
}

}  // namespace

void Bench(const Flags& flags) {
  const Config report = NamesLibrary(flags.model) ? BenchLibrary(flags) : BenchProgram(flags);
  if (flags.json) return fmt::println("{}", report.ToJson());
  for (const auto& [key, value] : report.members()) {
    fmt::println("{}: {:.6g}", key, value.As<double>());
  }
}

}  // namespace kerf::cli
