#include "ctl/enable/originals.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"

#include <cerrno>
#include <filesystem>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ctl {
namespace {

using libvirt::Copy;
using libvirt::Domain;

// Not in the service's directory, which only root may read.
constexpr const char* notes_directory = "/var/lib/qemu-prealloc-emulators";

std::string note_path(const Domain& domain, Copy copy) {
    return std::string(notes_directory) + "/" + domain.uuid +
           (copy == Copy::managed_save ? ".save" : "");
}

} // namespace

std::string noted_original(const Domain& domain, Copy copy) {
    std::error_code absent;
    return std::filesystem::read_symlink(note_path(domain, copy), absent);
}

bool may_note_originals() {
    return ::eaccess(notes_directory, W_OK) == 0 ||
           (errno == ENOENT && ::eaccess("/var/lib", W_OK) == 0);
}

void note_original(const Domain& domain, Copy copy, const std::string& emulator) {
    constexpr mode_t readable_by_all = 0755;
    if (::mkdir(notes_directory, readable_by_all) == 0) {
        ::chmod(notes_directory, readable_by_all); // whatever the umask
    }
    // The note is not read until the emulator has changed, so it need not be replaced atomically.
    const std::string path = note_path(domain, copy);
    ::unlink(path.c_str());
    if (::symlink(emulator.c_str(), path.c_str()) != 0 ||
        ::fsync(prealloc::Descriptor::open(notes_directory, O_RDONLY).get()) != 0) {
        prealloc::throw_errno("note the original emulator in", path);
    }
}

void forget_originals(const Domain& domain) {
    for (const Copy copy : {Copy::definition, Copy::managed_save}) {
        ::unlink(note_path(domain, copy).c_str());
    }
}

} // namespace ctl
