// `timed_calls MODEL DATA BACKEND THREADS predict|train` times Model::Predict or TrainOnBatch, as
// peers.py times a peer. It reports its first call, and then answers each line {"seconds": S}.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "kerf/kerf.h"

namespace {

using Clock = std::chrono::steady_clock;
using Step = std::function<void()>;

// Reading the clock then takes under a thousandth of a block's time.
constexpr double kBlockSeconds = 2e-4;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double SecondsEach(const Step& step, int calls) {
  const Clock::time_point start = Clock::now();
  for (int call = 0; call < calls; ++call) step();
  return SecondsSince(start) / calls;
}

double MedianMilliseconds(const Step& step, double seconds) {
  const Clock::time_point start = Clock::now();
  std::vector<double> times = {SecondsEach(step, 1)};
  for (int calls = 1; SecondsSince(start) < seconds;) {
    calls = std::max(calls, static_cast<int>(kBlockSeconds / times.back()));
    times.push_back(SecondsEach(step, calls));
  }
  if (times.size() > 1) times.erase(times.begin());  // It met cold caches.
  std::ranges::sort(times);
  return 1e3 * (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

// getrusage would count the process that started this one too.
double PeakMebibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

void Answer(const std::string& key, double milliseconds) {
  const kerf::Config answer = {{key, milliseconds}, {"peak_rss_mib", PeakMebibytes()}};
  std::cout << answer.ToJson() << '\n' << std::flush;
}

void Serve(const std::vector<std::string>& args) {
  const std::map<std::string, kerf::Backend> backends = {{"auto", kerf::Backend::kAuto},
                                                         {"onednn", kerf::Backend::kOneDnn},
                                                         {"llvm", kerf::Backend::kLlvm}};
  const bool train = args[4] == "train";
  const kerf::Ref<kerf::Model> model = kerf::LoadModel(args[0], {.compile = train});
  model->set_runtime_options({.backend = backends.at(args[2]), .threads = std::stoi(args[3])});
  const kerf::NamedArrays data = kerf::LoadNpz(args[1]);
  const kerf::Array x = data.at("x0").Clone();
  const kerf::Array y = data.at("y0").Clone();
  const Step step = train ? Step([&] { model->TrainOnBatch(x, y); })
                          : Step([&] { model->Predict(x, {.batch_size = x.shape()[0]}); });
  Answer("first_call_ms", 1e3 * SecondsEach(step, 1));
  for (std::string line; std::getline(std::cin, line);) {
    const double seconds = kerf::Config::FromJson(line).Get<double>("seconds");
    Answer("median_ms", MedianMilliseconds(step, seconds));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << "Usage: timed_calls MODEL DATA BACKEND THREADS predict|train\n";
    return 2;
  }
  try {
    Serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
