/* 64 KiB that end at 4 GiB, where an x86 starts. It is ROM, so there is no writable data. */
OUTPUT_FORMAT(binary)
SECTIONS {
    .text 0xffff0000 : { *(.text*) *(.rodata*) }
    .reset 0xffffff00 : { *(.reset) }
    /DISCARD/ : { *(*) }
}
