#include "qemu/option_table.hpp"

#include "prealloc/system/text.hpp"

#include <string>

namespace qemu {
namespace {

// The options of QEMU 7.2 to 10.0, and those that releases since 2.0 have dropped.
constexpr std::string_view flags =
    " S alt-grab async-teardown audio-help ctrl-grab curses daemonize enable-fips enable-hax"
    " enable-kvm enable-sync-profile full-screen h help jitdump mem-prealloc no-acpi no-fd-bootchk"
    " no-frame no-hpet no-kvm no-quit no-reboot no-shutdown no-user-config nodefaults nodefconfig"
    " nographic old-param only-migratable perfmap portrait preconfig s sdl semihosting show-cursor"
    " singlestep snapshot usb version win2k-hack xen-attach xen-domid-restrict ";

constexpr std::string_view valued =
    " D L M accel acpitable action add-fd append audio audiodev bios blockdev boot cdrom chardev"
    " chroot compat cpu d debugcon device dfilter display drive dtb dump-vmstate echr fda fdb fsdev"
    " fw_cfg g gdb global hda hdb hdc hdd icount incoming initrd iscsi k kernel loadvm m machine"
    " mem-path mon monitor msg mtdblock name net netdev nic numa object option-rom overcommit"
    " parallel pflash pidfile plugin prom-env qmp qmp-pretty qtest qtest-log readconfig realtime"
    " rotate rtc run-with runas sandbox sd seed semihosting-config serial set shim smbios smp"
    " soundhw spice tpmdev trace usbdevice uuid vga virtfs vnc watchdog watchdog-action xen-domid ";

} // namespace

Arity arity_of(std::string_view name) {
    if (name.empty() || prealloc::contains(name, " ")) {
        return Arity::unknown;
    }
    const std::string word = " " + std::string(name) + " ";
    if (prealloc::contains(flags, word)) {
        return Arity::flag;
    }
    return prealloc::contains(valued, word) ? Arity::value : Arity::unknown;
}

bool is_named_like_qemu(std::string_view program) {
    const auto name = prealloc::base_name(program);
    return name.starts_with("qemu-system-") || name == "qemu-kvm" || name == "kvm";
}

bool hints_at_qemu(std::string_view program) {
    const auto name = prealloc::base_name(program);
    return prealloc::contains(name, "qemu") || prealloc::contains(name, "kvm");
}

} // namespace qemu
