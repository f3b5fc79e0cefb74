#include "qemu/guest.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/key_values.hpp"
#include "qemu/unreadable.hpp"
#include "qemu/values.hpp"

#include <algorithm>

namespace qemu {
namespace {

using prealloc::contains;

Backend* find_backend(Guest& guest, std::string_view reference) {
    const auto id = prealloc::base_name(reference); // it may be a path, /objects/ID
    const auto found = std::find_if(guest.backends.begin(), guest.backends.end(),
                                    [&](const Backend& backend) { return backend.id == id; });
    return found == guest.backends.end() ? nullptr : &*found;
}

Backend& put_to_use(Guest& guest, const std::string& reference, Backend::Use use) {
    Backend* backend = find_backend(guest, reference);
    if (backend == nullptr || backend->use != Backend::Use::none) {
        throw Unreadable("backend " + excerpt(reference) + " is not defined, or is used twice");
    }
    backend->use = use;
    return *backend;
}

void read_written_backends(Guest& guest) {
    for (const Entry* entry : guest.line.all("object")) {
        auto backend = read_backend(entry->properties);
        if (!backend) {
            continue;
        }
        if (find_backend(guest, backend->id) != nullptr) {
            throw Unreadable("backend " + backend->id + " is defined twice");
        }
        if (guest.backends.size() == backend_count_limit) {
            throw Unreadable("it has more backends than the limit of " +
                             std::to_string(backend_count_limit));
        }
        backend->entry = entry - guest.line.entries.data();
        guest.backends.push_back(std::move(*backend));
    }
}

void add_implied_ram(Guest& guest, const Machine& machine, std::optional<std::uint64_t> size) {
    if (machine.type == "none" || !size) {
        return;
    }
    if (find_backend(guest, machine.default_ram_id) != nullptr) {
        throw Unreadable("backend " + machine.default_ram_id + " has the name of the default RAM");
    }
    Backend backend;
    backend.id = machine.default_ram_id;
    backend.size = *size;
    backend.use = Backend::Use::boot_ram;
    if (const Entry* path = guest.line.find("mem-path")) {
        backend.type = Backend::Type::file;
        backend.mem_path = path->value;
    }
    guest.backends.push_back(std::move(backend));
}

void find_boot_ram(Guest& guest, const Machine& machine) {
    const auto size = read_ram_size(guest.line, machine);
    std::uint64_t total = 0;
    for (const auto& [id, entry] : numa_nodes(guest.line)) {
        if (const auto memdev = entry->properties.string("memdev")) {
            Backend& backend = put_to_use(guest, *memdev, Backend::Use::boot_ram);
            backend.guest_node = id;
            total += backend.size;
            guest.has_node_backends = true;
        }
    }
    if (const auto memdev = machine.properties.string("memory-backend")) {
        if (guest.has_node_backends || guest.line.has("mem-path")) {
            throw Unreadable("-machine memory-backend excludes -numa memdev and -mem-path");
        }
        total = put_to_use(guest, *memdev, Backend::Use::boot_ram).size;
    }
    if (total == 0) {
        add_implied_ram(guest, machine, size);
    } else if (size && *size != total) {
        throw Unreadable("-m gives " + prealloc::format_size(*size) + ", but its backends hold " +
                         prealloc::format_size(total));
    }
}

void read_device(Guest& guest, const Entry& entry) {
    const std::string driver = loose_text(entry, "driver");

    for (const char* key : {"memdev", "volatile-memdev", "persistent-memdev", "lsa"}) {
        const std::string reference = loose_text(entry, key);
        if (reference.empty()) {
            continue;
        }
        const auto use = driver == "pc-dimm" ? Backend::Use::dimm : Backend::Use::device;
        Backend& backend = put_to_use(guest, reference, use);
        backend.device = excerpt(driver);
        if (driver.starts_with("virtio-mem")) {
            backend.plugged_size = entry.properties.size("requested-size").value_or(0);
        }
        if (guest.has_node_backends) {
            backend.guest_node = static_cast<int>(
                std::min<std::uint64_t>(entry.properties.number("node").value_or(0), INT16_MAX));
        }
    }
}

bool is_confidential(const Machine& machine) {
    return machine.properties.has("confidential-guest-support") ||
           machine.properties.has("memory-encryption");
}

/// The last value of `key` in options that are not otherwise read.
std::string last_value(const CommandLine& line, std::string_view option, std::string_view key) {
    std::string value;
    for (const Entry* entry : line.all(option)) {
        value = parse_key_values(entry->value, "").string(key).value_or(value);
    }
    return value;
}

void read_process_options(Guest& guest) {
    const CommandLine& line = guest.line;
    // Before 9.1, QEMU heeds only the last -overcommit.
    const Entry* overcommit = line.find("overcommit");
    const std::string lock =
        overcommit != nullptr
            ? parse_key_values(overcommit->value, "").string("mem-lock").value_or("")
            : "";
    guest.locks_on_fault = lock == "on-fault";
    guest.locks_memory = parse_bool(lock).value_or(false) ||
                         parse_bool(last_value(line, "realtime", "mlock")).value_or(false);
    const Entry* runas = line.find("runas");
    guest.user = runas != nullptr ? runas->value : last_value(line, "run-with", "user");
    guest.daemonizes = line.has("daemonize");
}

std::string why_untouchable(const CommandLine& line, const Machine& machine) {
    const Properties& options = machine.properties;
    if (is_confidential(machine)) {
        return "a confidential guest";
    }
    // CPR hands the old QEMU's RAM to the new one by name; a rewritten backend would lose it.
    const auto incoming = line.all("incoming");
    const bool cpr_channel = std::any_of(incoming.begin(), incoming.end(), [](const Entry* entry) {
        const std::string& channel = entry->value;
        return channel.starts_with("cpr,") ||
               (contains(channel, "channel-type") && contains(channel, "cpr"));
    });
    if (options.boolean("aux-ram-share").value_or(false) || cpr_channel ||
        mentions(line, "global", "cpr-")) {
        return "a guest set up for CPR";
    }
    const std::string accelerators = options.string("accel").value_or("");
    if (machine.type.starts_with("xen") || contains(accelerators, "xen") ||
        line.merged("accel").string("accel") == "xen") {
        return "a Xen guest";
    }
    return {};
}

} // namespace

prealloc::IdSet Guest::nodes_with_ram() const {
    prealloc::IdSet nodes;
    for (const Backend& backend : backends) {
        if (backend.is_guest_ram()) {
            nodes.insert(backend.guest_node);
        }
    }
    return nodes;
}

bool Guest::has_resident_ram() const {
    return pins_for_dma || locks_memory || std::ranges::any_of(backends, [](const Backend& each) {
               return each.prealloc.value_or(false);
           });
}

Guest read_guest(const Argv& argv, const ConfigReader& read_config) {
    Guest guest;
    guest.line = parse_command_line(argv, read_config);
    const CommandLine& line = guest.line;
    for (const char* setting : {"memdev", "memory.", "numa."}) {
        if (mentions(line, "set", setting)) {
            throw Unreadable("-set changes the guest's memory");
        }
    }
    const Machine machine = read_machine(line);
    guest.name = line.merged("name").string("guest").value_or("");
    guest.processors = predict_processors(line, machine);

    read_written_backends(guest);
    find_boot_ram(guest, machine);
    for (const Entry* entry : line.all("device")) {
        read_device(guest, *entry);
    }
    if (line.has("mem-prealloc")) {
        for (Backend& backend : guest.backends) {
            backend.prealloc = backend.prealloc.value_or(true);
        }
    }

    guest.devices = read_devices(line);
    read_process_options(guest);
    const auto& passed = guest.devices.passed_through;
    // On s390 the guest maps memory for a device piece by piece.
    guest.pins_for_dma = machine.default_ram_id != "s390.ram" &&
                         !guest.devices.blocks_dma_at_start &&
                         std::any_of(passed.begin(), passed.end(),
                                     [](const HostDevice& each) { return !each.is_mediated; });
    guest.is_confidential = is_confidential(machine);
    guest.run_by_libvirt = line.has("S") && mentions(line, "chardev", "id=charmonitor");
    guest.records_or_replays = line.merged("icount").has("rr");
    guest.untouchable = why_untouchable(line, machine);
    return guest;
}

} // namespace qemu
