/* The layout of the harness without an operating system. Tenon puts before this the regions CODE, CONSTANTS, RAM and
 * DATA_SOURCE, and the sizes. */
ENTRY(cpu_reset)

SECTIONS {
    .text : { KEEP(*(.start)) *(.text .text.*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) . = ALIGN(8); } > CONSTANTS

    .data : { image_data = .; *(.data .data.* .sdata .sdata.*) image_data_end = .; } > RAM AT > DATA_SOURCE
    image_data_source = LOADADDR(.data);
    .tbss (NOLOAD) : ALIGN(8) { image_thread_data = .; *(.tbss .tbss.*) } > RAM AT > RAM
    .bss (NOLOAD) : ALIGN(8) {
        image_bss = .;
        . += SIZEOF(.tbss);
        *(.bss .bss.* .sbss .sbss.* COMMON)
        image_bss_end = .;
    } > RAM AT > RAM

    /* Unoptimised code can take far more stack than its bound, so it gets more wherever there is room. */
    image_spare_bytes = ORIGIN(RAM) + LENGTH(RAM) - ABSOLUTE(.) - image_arena_bytes - 256;
    .stack (NOLOAD) : ALIGN(64) {
        image_stack = .;
        . += image_spare_bytes > 0x40000 && image_spare_bytes < LENGTH(RAM) ? MAX(image_stack_bytes, 0x40000) : image_stack_bytes;
        . = ALIGN(64);
        image_stack_end = .;
    } > RAM
    .arena (NOLOAD) : ALIGN(64) {
        image_arena = .;
        . += image_arena_takes_all ? MAX(ORIGIN(RAM) + LENGTH(RAM) - ABSOLUTE(.), image_arena_bytes) : image_arena_bytes;
        . = ALIGN(64);
    } > RAM
    image_ram_end = ORIGIN(RAM) + LENGTH(RAM);
}
