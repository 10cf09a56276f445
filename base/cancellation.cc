#include "kerf/base/cancellation.h"

#include <atomic>

namespace kerf {
namespace {

std::atomic<void (*)()> installed_check = nullptr;
thread_local int pauses = 0;

}  // namespace

void SetCancellationCheck(void (*check)()) { installed_check = check; }

void CheckCancellation() {
  if (const auto check = installed_check.load(); check != nullptr && pauses == 0) check();
}

CancellationPause::CancellationPause() { ++pauses; }
CancellationPause::~CancellationPause() { --pauses; }

}  // namespace kerf
