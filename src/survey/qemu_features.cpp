// Running QEMU to ask it costs 20 to 30 ms, as much as a small guest's whole start. A binary that
// has a property holds its name, and looking for that takes under one.
#include "survey/qemu_features.hpp"

#include "prealloc/huge_file.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

namespace survey {
namespace {

constexpr std::string_view context_property = "prealloc-context";

/// The section that holds the string constants; all of `image` if it has no table of sections.
std::string_view constants_of(std::string_view image) {
    const auto part = [&](std::uint64_t offset) {
        return image.substr(std::min<std::uint64_t>(offset, image.size()));
    };
    ElfW(Ehdr) header{};
    image.copy(reinterpret_cast<char*>(&header), sizeof(header));
    const auto section = [&](std::size_t index) {
        ElfW(Shdr) entry{};
        part(header.e_shoff + index * sizeof(entry))
            .copy(reinterpret_cast<char*>(&entry), sizeof(entry));
        return entry;
    };
    const auto names = section(header.e_shstrndx).sh_offset;
    for (std::size_t index = 0; index < header.e_shnum; ++index) {
        if (const auto entry = section(index); part(names + entry.sh_name).starts_with(".rodata")) {
            return part(entry.sh_offset).substr(0, entry.sh_size);
        }
    }
    return image;
}

struct Mentions {
    bool thread_contexts = false;
    bool monitor_objects = false;
};

/// Nothing if the program is no binary that can be read.
std::optional<Mentions> read_mentions(const std::string& program) {
    const prealloc::Descriptor file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
    const std::size_t size = prealloc::file_size(file.get());
    void* image = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (image == MAP_FAILED) {
        return std::nullopt;
    }
    std::optional<Mentions> mentions;
    if (const std::string_view bytes(static_cast<const char*>(image), size);
        bytes.starts_with(ELFMAG)) {
        const auto has = [constants = constants_of(bytes)](std::string_view word) {
            return ::memmem(constants.data(), constants.size(), word.data(), word.size()) !=
                   nullptr;
        };
        mentions = {has(context_property), has("monitor-qmp")};
    }
    ::munmap(image, size);
    return mentions;
}

} // namespace

qemu::Features probe_features(const std::string& program) {
    // Anything but a QEMU may be a script that starts a guest whatever it is asked.
    const auto help_on = [&](const std::string& type) {
        const std::chrono::seconds limit(5); // a QEMU answers in milliseconds
        return qemu::is_named_like_qemu(program)
                   ? prealloc::output_of({program, "-object", type + ",help"}, limit).value_or("")
                   : "";
    };
    if (const auto mentions = read_mentions(program); mentions && mentions->thread_contexts) {
        return {true, true, true, mentions->monitor_objects};
    }
    const std::string help = help_on("memory-backend-ram");
    const bool has_contexts = prealloc::contains(help, context_property);
    return {false,
            !prealloc::contains(help, "host-nodes") || prealloc::contains(help, "prealloc-threads"),
            has_contexts, has_contexts && prealloc::contains(help_on("monitor-qmp"), "chardev=")};
}

} // namespace survey
