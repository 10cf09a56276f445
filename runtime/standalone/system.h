// The little of Linux and its C library that an exported library uses. It is declared here so that
// the code compiles for x86-64 and AArch64 with no system's headers, and may be included beside
// none.
#pragma once

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int pthread_create(uintptr_t* thread, const void* attributes, void* (*run)(void*), void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_sigmask(int how, const uint64_t* set, uint64_t* before);
int sched_yield();
int getpid();
int clock_gettime(int clock, int64_t* seconds_and_nanoseconds);
long syscall(long number, ...);
int open(const char* path, int flags, ...);
int close(int file);
int64_t lseek(int file, int64_t offset, int whence);
void* mmap(void* address, size_t bytes, int protection, int flags, int file, int64_t offset);
int munmap(void* address, size_t bytes);
}
// NOLINTEND(readability-identifier-naming)

namespace kerf::standalone {

inline constexpr int kSignalSetWords = 16, kSetSignalMask = 2;
inline constexpr int kMonotonicClock = 1;
inline constexpr int kFutexWait = 128, kFutexWake = 129;
#ifdef __x86_64__
inline constexpr long kFutexCall = 202;
#else
inline constexpr long kFutexCall = 98;
#endif
inline constexpr int kOpenToRead = 0x80000;  // And close on exec.
inline constexpr int kSeekFromEnd = 2, kMapReadable = 1, kMapPrivate = 2;

}  // namespace kerf::standalone
