// A firmware (-bios) that stands in for a guest where Linux would take too long to boot. It visits
// every 4 KiB page of RAM from 2 MiB up to the PCI hole, and reports on the debug console (0xe9):
//
//   pages=N zero=N marked=N   what it found: how many were zero, and how many had its mark already
//   dma_pages=N dma_wrong=N   with an edu device at 00:05.0: copies that the device made
//   wrong=N                   pages that did not keep the mark that it wrote; always the last line
//
// Then it halts; a reset runs it again. With SPIN=1, every vCPU spins instead.

typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;

enum { PAGE = 4096, MIB = 1 << 20, FIRST = 2 * MIB };

// From the reset vector, in the last 256 bytes, to flat 32-bit mode.
__asm__(".section .reset, \"ax\"\n"
        ".code16\n"
        "real_mode:\n"
        "    cli\n"
        "    lgdtl %cs:0xff00 + gdt_pointer - real_mode\n"
        "    mov $0x11, %eax\n"
        "    mov %eax, %cr0\n"
        "    ljmpl $8, $flat_mode\n"
        ".align 8\n"
        "gdt: .quad 0, 0xcf9b000000ffff, 0xcf93000000ffff\n"
        "gdt_pointer: .word 23; .long gdt\n"
        ".org 0xf0\n"
        "    jmp real_mode\n"
        ".org 0x100\n"
        ".text\n"
        ".code32\n"
        "flat_mode:\n"
        "    mov $16, %ax\n"
        "    mov %ax, %ds\n"
        "    mov %ax, %es\n"
        "    mov %ax, %ss\n"
        "    mov $0x8000, %esp\n"
        "    call run\n"
        "1:  hlt\n"
        "    jmp 1b\n");

static volatile u32* at(u32 address) {
    return (volatile u32*)address;
}

static void out8(u16 port, u8 value) {
    __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static void out32(u16 port, u32 value) {
    __asm__ volatile("outl %0, %1" : : "a"(value), "d"(port));
}

static void report(const char* name, u32 number, char end) {
    const u16 console = 0xe9;
    while (*name) {
        out8(console, *name++);
    }
    out8(console, '=');
    u32 unit = 1;
    while (number / unit >= 10) {
        unit *= 10;
    }
    for (; unit != 0; unit /= 10) {
        out8(console, '0' + number / unit % 10);
    }
    out8(console, end);
}

static u32 read_cmos(u8 index) {
    u8 value;
    out8(0x70, index);
    __asm__ volatile("inb $0x71, %0" : "=a"(value));
    return value;
}

static u32 end_of_ram(void) {
    return 16 * MIB + ((read_cmos(0x35) << 8 | read_cmos(0x34)) << 16);
}

static u32 mark(u32 page) {
    return page ^ 0x5a5a5a5a;
}

static const u16 pci_data = 0xcfc;
static const u32 edu = 0xe0000000; // where we put its registers; see QEMU's docs/specs/edu

static void select_edu_config(u32 offset) {
    out32(0xcf8, 0x80000000 | 5 << 11 | offset);
}

static int enable_edu(void) {
    u32 identity;
    select_edu_config(0);
    __asm__ volatile("inl %1, %0" : "=a"(identity) : "d"(pci_data));
    if (identity != 0x11e81234) {
        return 0;
    }
    select_edu_config(0x10);
    out32(pci_data, edu);
    select_edu_config(4);
    out32(pci_data, 6); // memory space and bus mastering
    return 1;
}

static void transfer(u32 from, u32 to, u32 command) {
    *at(edu + 0x80) = from;
    *at(edu + 0x88) = to;
    *at(edu + 0x90) = sizeof(u32);
    *at(edu + 0x98) = command;
    while (*at(edu + 0x98) & 1) {
    }
}

// The device copies a page's mark to the next word. A transfer takes it 100 ms, hence few pages.
static void check_dma(u32 end) {
    const u32 buffer = 0x40000, to_device = 1, to_ram = 3;
    u32 pages = 0, wrong = 0;
    for (u32 page = 16 * MIB - PAGE; page < end; page += 16 * MIB, ++pages) {
        at(page)[1] = 0;
        transfer(page, buffer, to_device);
        transfer(buffer, page + sizeof(u32), to_ram);
        wrong += at(page)[1] != mark(page);
    }
    report("dma_pages", pages, ' ');
    report("dma_wrong", wrong, '\n');
}

static void spin_on_every_vcpu(void) {
    const u32 apic = 0xfee00000;
    *at(0x1000) = 0xfeeb;        // jmp .
    *at(apic + 0xf0) = 0x1ff;    // enable
    *at(apic + 0x300) = 0xc4500; // INIT to all others
    *at(apic + 0x300) = 0xc4601; // start them at 0x1000
    for (;;) {
    }
}

void run(void) {
    const u32 end = end_of_ram();
    u32 zero = 0, marked = 0, wrong = 0;
    for (u32 page = FIRST; page < end; page += PAGE) {
        const u32 found = *at(page);
        zero += found == 0;
        marked += found == mark(page);
        *at(page) = mark(page);
    }
    report("pages", (end - FIRST) / PAGE, ' ');
    report("zero", zero, ' ');
    report("marked", marked, '\n');
    if (enable_edu()) {
        check_dma(end);
    }
    for (u32 page = FIRST; page < end; page += PAGE) {
        wrong += *at(page) != mark(page);
    }
    report("wrong", wrong, '\n');
    if (SPIN) {
        spin_on_every_vcpu();
    }
}
