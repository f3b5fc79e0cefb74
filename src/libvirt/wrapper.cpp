#include "libvirt/wrapper.hpp"

#include "prealloc/system/text.hpp"
#include "survey/program.hpp"

#include <unistd.h>

namespace libvirt {

bool is_wrapped(const std::string& emulator) {
    return survey::is_launcher(emulator) || is_wrapper_link(emulator);
}

bool is_wrapper_link(const std::string& emulator) {
    return prealloc::parent_directory(emulator).ends_with("/qemu-prealloc") &&
           (survey::is_launcher(emulator) || ::access(emulator.c_str(), F_OK) != 0);
}

std::string wrapper_for(const std::string& emulator) {
    return survey::own_directory() + "/" + std::string(prealloc::base_name(emulator));
}

} // namespace libvirt
