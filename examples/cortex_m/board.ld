/* The memory of QEMU's mps2-an386, a Cortex-M4. --defsym moves it for the other boards. */
MEMORY {
  VECTORS (r) : ORIGIN = 0, LENGTH = 1K
  FLASH (rx) : ORIGIN = DEFINED(flash_start) ? flash_start : 1K, LENGTH = 4M - 1K
  RAM (rw) : ORIGIN = DEFINED(ram_start) ? ram_start : 0x21000000, LENGTH = 16M
}
ENTRY(Reset)
SECTIONS {
  .vectors : { KEEP(*(.vectors)) } >VECTORS
  .text : { *(.text*) *(.rodata*) } >FLASH
  .ARM.exidx : { *(.ARM.exidx*) } >FLASH
  .data : { data_start = .; *(.data*) . = ALIGN(8); data_end = .; } >RAM AT>FLASH
  .bss : { *(.bss*) *(COMMON) . = ALIGN(8); end = .; } >RAM
  data_in_flash = LOADADDR(.data);
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
  /DISCARD/ : { *(.init_array*) *(.fini_array*) }
}
