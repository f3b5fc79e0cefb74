#include "libvirt/wrapper.hpp"

#include "launch/program.hpp"
#include "prealloc/text.hpp"

#include <unistd.h>

namespace libvirt {

bool is_wrapped(const std::string& emulator) {
    return launch::is_launcher(emulator) || is_wrapper_link(emulator);
}

bool is_wrapper_link(const std::string& emulator) {
    return prealloc::parent_directory(emulator).ends_with("/qemu-prealloc") &&
           (launch::is_launcher(emulator) || ::access(emulator.c_str(), F_OK) != 0);
}

std::string wrapper_for(const std::string& emulator) {
    return launch::own_directory() + "/" + std::string(prealloc::base_name(emulator));
}

} // namespace libvirt
