#include "qemu/machine.hpp"

#include "prealloc/system/sizes.hpp"
#include "qemu/backend.hpp"
#include "qemu/option_table.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>
#include <cctype>

namespace qemu {
namespace {

std::optional<std::uint64_t> default_ram_size(const CommandLine& line, const Machine& machine) {
    const auto nodes = line.all("numa");
    const bool has_backends = machine.properties.has("memory-backend") ||
                              std::any_of(nodes.begin(), nodes.end(), [](const Entry* node) {
                                  return node->properties.has("memdev");
                              });
    // A program of another name may be a script that adds a -m.
    if (has_backends || machine.board.ram_size == 0 || !is_named_like_qemu(line.argv.at(0))) {
        return std::nullopt;
    }
    return machine.board.ram_size;
}

/// Every machine rounds up to 8 KiB. Old s390 ones then round down, to at most 1020 increments.
std::uint64_t rounded_ram_size(std::uint64_t size, const Machine& machine) {
    constexpr std::uint64_t granule = 8 * prealloc::KiB;
    constexpr std::uint64_t most_increments = 1020;
    size = (size + granule - 1) / granule * granule;
    if (!machine.type.starts_with("s390-ccw-virtio") || !predates(machine.type, 5, 0)) {
        return size;
    }
    std::uint64_t increment = prealloc::MiB;
    while (size / increment > most_increments) {
        increment *= 2;
    }
    return size / increment * increment;
}

} // namespace

Machine read_machine(const CommandLine& line) {
    std::vector<Property> items;
    for (const Entry& entry : line.entries) {
        if (entry.name != "machine" && entry.name != "smp") {
            continue;
        }
        for (Property item : entry.properties.items()) {
            std::replace(item.key.begin(), item.key.end(), '_', '-');
            item.key.insert(0, entry.name == "smp" ? "smp." : "");
            items.push_back(std::move(item));
        }
    }
    Machine machine;
    machine.properties = Properties(std::move(items));
    machine.type = without_revision(machine.properties.string("type").value_or(""));
    machine.board = board_of(line.argv.at(0), machine.type);
    machine.default_ram_id = machine.board.ram_id;
    machine.prefers_sockets = predates(machine.type, 6, 2);
    return machine;
}

std::optional<std::uint64_t> read_ram_size(const CommandLine& line, const Machine& machine) {
    const Properties memory = line.merged("m");
    auto size = memory.size("size");
    if (size.value_or(0) == 0) {
        size = machine.properties.size("memory.size");
    } else if (const std::string text = *memory.string("size");
               std::isdigit(static_cast<unsigned char>(text.back())) != 0) {
        size = Properties({{"size", text + "M"}}).size("size"); // a bare number is MiB here
    }
    if (!size) {
        return default_ram_size(line, machine);
    }
    if (*size > backend_size_limit || rounded_ram_size(*size, machine) == 0) {
        throw Unreadable("the RAM size is zero or above the limit of " +
                         prealloc::format_size(backend_size_limit));
    }
    return rounded_ram_size(*size, machine);
}

} // namespace qemu
