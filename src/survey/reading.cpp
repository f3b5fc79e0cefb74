#include "survey/reading.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"
#include <cstdlib>

namespace survey {

bool is_cpr_exec() {
    return std::getenv("QEMU_CPR_EXEC_STATE") != nullptr;
}

qemu::Guest read_guest(const qemu::Argv& argv) {
    constexpr const char* default_config = "/etc/qemu/qemu.conf";
    qemu::Guest guest = qemu::read_guest(argv);
    if (!guest.line.has("no-user-config")) {
        const std::string text = "\n" + prealloc::Sysroot().text_or_empty(default_config);
        for (const char* group : {"\n[machine", "\n[memory", "\n[object", "\n[numa", "\n[smp"}) {
            if (prealloc::contains(text, group)) {
                throw qemu::Unreadable(std::string(default_config) +
                                       " may change the guest's memory");
            }
        }
    }
    if (is_cpr_exec()) {
        guest.untouchable = "a running guest, under cpr-exec";
    }
    return guest;
}

qemu::Guest read_guest_or_explain(const qemu::Argv& argv) {
    try {
        return read_guest(argv);
    } catch (const qemu::Unreadable& error) {
        throw prealloc::Error(std::string("cannot read the command line: ") + error.what());
    }
}

} // namespace survey
