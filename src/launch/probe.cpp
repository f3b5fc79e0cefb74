// Running QEMU to ask it costs 20 to 30 ms, as much as a small guest's whole start. A binary that
// has a property holds its name, and looking for that takes under one.

#include "launch/probe.hpp"

#include "launch/child.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

namespace launch {
namespace {

constexpr std::string_view context_property = "prealloc-context";

/// Looks only in the segment that holds the string constants: the last one that is read-only.
bool constants_mention(std::string_view image, std::string_view word) {
    ElfW(Ehdr) header{};
    if (image.size() < sizeof(header) || !image.starts_with(ELFMAG)) {
        return false;
    }
    std::memcpy(&header, image.data(), sizeof(header));
    std::string_view constants;
    for (std::size_t index = 0; index < header.e_phnum && header.e_phoff < image.size(); ++index) {
        ElfW(Phdr) segment{};
        const auto at =
            std::min<std::size_t>(header.e_phoff + index * sizeof(segment), image.size());
        image.copy(reinterpret_cast<char*>(&segment), sizeof(segment), at);
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0 &&
            segment.p_offset < image.size()) {
            constants = image.substr(segment.p_offset, segment.p_filesz);
        }
    }
    return !constants.empty() &&
           ::memmem(constants.data(), constants.size(), word.data(), word.size()) != nullptr;
}

/// Nothing if the program is no binary that can be read.
std::optional<bool> binary_mentions(const std::string& program, std::string_view word) {
    const prealloc::Descriptor file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0) {
        return std::nullopt;
    }
    const auto size = static_cast<std::size_t>(status.st_size);
    void* image = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (image == MAP_FAILED) {
        return std::nullopt;
    }
    const std::string_view bytes(static_cast<const char*>(image), size);
    const auto found =
        bytes.starts_with(ELFMAG) ? std::optional(constants_mention(bytes, word)) : std::nullopt;
    ::munmap(image, size);
    return found;
}

} // namespace

qemu::Features probe_features(const std::string& program) {
    if (binary_mentions(program, context_property) == true) {
        return {};
    }
    // Anything else may be a script that starts a guest whatever it is asked.
    if (!qemu::is_named_like_qemu(program)) {
        return {true, false};
    }
    const std::string help =
        output_of({program, "-object", "memory-backend-ram,help"}, std::chrono::seconds(5))
            .value_or("");
    const bool answered = prealloc::contains(help, "host-nodes");
    return {!answered || prealloc::contains(help, "prealloc-threads"),
            prealloc::contains(help, context_property)};
}

bool has_monitor_objects(const std::string& program) {
    if (const auto mentioned = binary_mentions(program, "monitor-qmp")) {
        return *mentioned;
    }
    return qemu::is_named_like_qemu(program) &&
           prealloc::contains(
               output_of({program, "-object", "monitor-qmp,help"}, std::chrono::seconds(5))
                   .value_or(""),
               "chardev=");
}

} // namespace launch
