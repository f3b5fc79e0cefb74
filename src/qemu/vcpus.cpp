#include "qemu/vcpus.hpp"

#include "qemu/unreadable.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace qemu {
namespace {

struct Shape {
    std::uint64_t cpus = 0;
    std::uint64_t most = 0;
    std::uint64_t drawers = 1;
    std::uint64_t books = 1;
    std::uint64_t sockets = 0;
    std::uint64_t dies = 1;
    std::uint64_t clusters = 1;
    std::uint64_t modules = 1;
    std::uint64_t cores = 0;
    std::uint64_t threads = 0;

    /// From the outermost in: the key that selects one at that level, and how many its parent has.
    [[nodiscard]] std::array<std::pair<const char*, std::uint64_t>, 8> levels() const {
        return {{{"drawer-id", drawers},
                 {"book-id", books},
                 {"socket-id", sockets},
                 {"die-id", dies},
                 {"cluster-id", clusters},
                 {"module-id", modules},
                 {"core-id", cores},
                 {"thread-id", threads}}};
    }
};

std::uint64_t at_least_one(std::uint64_t count) {
    return std::max<std::uint64_t>(count, 1);
}

std::uint64_t bounded(std::uint64_t count) {
    if (count > vcpu_limit) {
        throw Unreadable("-smp is above the limit of " + std::to_string(vcpu_limit) + " vCPUs");
    }
    return count;
}

Shape read_shape(const Machine& machine) {
    const auto given = [&](const std::string& key) {
        return bounded(machine.properties.number("smp." + key).value_or(0));
    };
    const auto level = [&](const std::string& key) { return at_least_one(given(key)); };
    Shape shape{given("cpus"),    given("maxcpus"), level("drawers"),  level("books"),
                given("sockets"), level("dies"),    level("clusters"), level("modules"),
                given("cores"),   given("threads")};
    const auto& items = machine.properties.items();
    if (std::none_of(items.begin(), items.end(),
                     [](const Property& item) { return belongs_to(item, "smp"); })) {
        shape.cpus = machine.board.vcpus;
    }
    shape.most = shape.most != 0 ? shape.most : shape.cpus;

    // The first level that is left out, in the machine's order of preference, takes the remainder.
    const auto product = [&] {
        std::uint64_t vcpus = 1;
        for (const auto& [key, count] : shape.levels()) {
            vcpus = bounded(vcpus * at_least_one(count));
        }
        return vcpus;
    };
    auto* first = machine.prefers_sockets ? &shape.sockets : &shape.cores;
    auto* second = machine.prefers_sockets ? &shape.cores : &shape.sockets;
    for (auto* count : {first, second, &shape.threads}) {
        if (*count == 0) {
            *count = at_least_one(shape.most / product());
        }
    }
    shape.most = bounded(shape.most != 0 ? shape.most : product());
    shape.cpus = shape.cpus != 0 ? shape.cpus : shape.most;
    if (product() != shape.most || shape.cpus > shape.most) {
        throw Unreadable("the numbers in -smp do not add up");
    }
    return shape;
}

/// The vCPUs that come and go with vCPU `index`, and share its node: on POWER, its whole core.
std::vector<std::uint64_t> slot_of(std::uint64_t index, const Shape& shape, const Board& board) {
    const auto size = board.core_id == Board::CoreId::first_vcpu ? shape.threads : 1;
    std::vector<std::uint64_t> indexes(index < shape.most ? size : 0);
    std::iota(indexes.begin(), indexes.end(), index / size * size);
    return indexes;
}

/// The vCPUs that a `-numa cpu` or a CPU's `-device` names. A level that it leaves out means all.
std::vector<std::uint64_t> selected_vcpus(const Properties& rule, const Shape& shape,
                                          const Board& board) {
    if (board.core_id != Board::CoreId::within_its_parent) {
        return slot_of(rule.number("core-id").value_or(shape.most), shape, board);
    }
    std::vector<std::uint64_t> indexes{0};
    for (const auto& [key, count] : shape.levels()) {
        const auto wanted = rule.number(key);
        if (count == 1 && wanted.value_or(0) == 0) {
            continue;
        }
        const auto end = wanted && *wanted < count ? *wanted + 1 : count;
        std::vector<std::uint64_t> children;
        for (const auto parent : indexes) {
            for (auto id = wanted.value_or(0); id < end; ++id) {
                children.push_back(parent * count + id);
            }
        }
        indexes = std::move(children);
    }
    return indexes;
}

bool is_cpu_device(const Properties& device) {
    const Property* driver = device.find("driver");
    return driver != nullptr &&
           (driver->value.ends_with("-cpu") || driver->value.ends_with("-cpu-core")) &&
           (device.has("socket-id") || device.has("core-id"));
}

/// By index, whether `-smp` starts that vCPU or a `-device` adds it.
std::vector<bool> starting_vcpus(const CommandLine& line, const Shape& shape, const Board& board) {
    std::vector<bool> starts(shape.cpus, true);
    starts.resize(shape.most);
    for (const Entry* device : line.all("device")) {
        if (is_cpu_device(device->properties)) {
            for (const auto index : selected_vcpus(device->properties, shape, board)) {
                starts[index] = true;
            }
        }
    }
    return starts;
}

int node_id(std::uint64_t id) {
    constexpr std::uint64_t guest_node_limit = 128;
    if (id >= guest_node_limit) {
        throw Unreadable("-numa names a node above 127");
    }
    return static_cast<int>(id);
}

/// The node of each vCPU, or an empty list if `-numa` places none. One left out is in node 0.
std::vector<int> stated_nodes(const CommandLine& line, const Shape& shape, const Board& board) {
    std::vector<int> nodes;
    const auto place = [&](const std::vector<std::uint64_t>& indexes, int node) {
        nodes.resize(shape.most);
        for (const auto index : indexes) {
            nodes[index] = node;
        }
    };
    for (const auto& [id, entry] : numa_nodes(line)) {
        // Sections too are read as key=value lists here, and so may hold a range.
        for (const int cpu : Properties(entry->properties.items(), true).id_list("cpus")) {
            if (static_cast<std::uint64_t>(cpu) >= shape.most) {
                break;
            }
            place(slot_of(cpu, shape, board), id);
        }
    }
    for (const Entry* entry : line.all("numa")) {
        if (entry->properties.string("type") == "cpu") {
            place(selected_vcpus(entry->properties, shape, board),
                  node_id(entry->properties.number("node-id").value_or(0)));
        }
    }
    return nodes;
}

std::uint64_t default_node(std::uint64_t index, std::uint64_t node_count, const Shape& shape,
                           const Board& board) {
    if (board.spread == Board::Spread::runs) {
        return std::min(index / at_least_one(shape.cpus / node_count), node_count - 1);
    }
    const auto in_socket = shape.most / (shape.drawers * shape.books * shape.sockets);
    return (board.spread == Board::Spread::sockets ? index / in_socket : index) % node_count;
}

} // namespace

std::vector<std::pair<int, const Entry*>> numa_nodes(const CommandLine& line) {
    std::vector<std::pair<int, const Entry*>> nodes;
    for (const Entry* entry : line.all("numa")) {
        if (entry->properties.string("type") == "node") {
            nodes.emplace_back(node_id(entry->properties.number("nodeid").value_or(nodes.size())),
                               entry);
        }
    }
    return nodes;
}

Processors predict_processors(const CommandLine& line, const Machine& machine) {
    const Shape shape = read_shape(machine);
    const Board& board = machine.board;
    const auto stated = stated_nodes(line, shape, board);
    const auto starts = starting_vcpus(line, shape, board);
    const auto node_count = at_least_one(numa_nodes(line).size());

    Processors processors{{}, static_cast<int>(shape.most), static_cast<int>(shape.threads)};
    for (int index = 0; index < processors.most; ++index) {
        if (starts[index]) {
            const int node = stated.empty()
                                 ? static_cast<int>(default_node(index, node_count, shape, board))
                                 : stated[index];
            processors.at_start.push_back({index, node, index / processors.threads_per_core});
        }
    }
    return processors;
}

} // namespace qemu
