// Starts a program on one of QEMU's MPS2 and MPS3 boards. Its files and its console are the host's.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char data_in_flash[], data_start[], data_end[], end[], stack_top[];  // From board.ld.
void initialise_monitor_handles(void);
int main(void);

void Reset(void) {
  *(volatile uint32_t*)0xe000ed88 |= 0xf << 20;  // CPACR: the FPU is off until this turns it on.
  __asm volatile("dsb; isb");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(data_end, 0, end - data_end);
  initialise_monitor_handles();
  const int status = main();
  fflush(NULL);
  _exit(status);
}

static void Fault(void) {
  fputs("The processor faulted.\n", stderr);
  _exit(99);
}

__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {Reset, Fault, Fault}};
