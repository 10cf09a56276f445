#include "cli/interruption.h"

#include <atomic>
#include <chrono>

namespace kerf::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<Model*> training_model;
std::atomic<int> first_signal = 0;
std::atomic<Clock::time_point> first_time = Clock::time_point::max();

void Handle(int signal) {
  if (int none = 0; first_signal.compare_exchange_strong(none, signal)) {
    first_time = Clock::now();
    training_model.load()->Interrupt();
  } else if (signal == SIGINT && Clock::now() - std::chrono::seconds(1) >= first_time.load()) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

Interruption::Interruption(Model& model) {
  training_model = &model;
  struct sigaction action{};
  action.sa_handler = Handle;
  action.sa_flags = SA_RESTART;
  // A closed terminal sends SIGHUP, and batch systems warn of a time limit by the last three.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2}) {
    sigaction(signal, nullptr, &before_[signal]);
    const bool is_under_nohup = signal == SIGHUP && before_[signal].sa_handler == SIG_IGN;
    if (!is_under_nohup) sigaction(signal, &action, nullptr);
  }
}

Interruption::~Interruption() {
  for (const auto& [signal, action] : before_) sigaction(signal, &action, nullptr);
}

int Interruption::exit_status() { return 128 + (first_signal != 0 ? first_signal.load() : SIGINT); }

}  // namespace kerf::cli
