#include "qemu/huge_demand.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/backend.hpp"
#include "qemu/machine.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>

namespace qemu {
namespace {

bool hints_at_hugepages(std::string_view word) {
    const auto keys = {"-mem-path", "mem-path=", "mem-path\"", "mem-path'"};
    return std::any_of(keys.begin(), keys.end(),
                       [&](const char* key) { return prealloc::contains(word, key); }) ||
           (prealloc::contains(word, "memory-backend") && prealloc::contains(word, "hugetlb"));
}

/// Nothing if a word that we cannot place may ask for hugepages.
std::optional<CommandLine> memory_options(const Argv& argv, const ConfigReader& read_config) {
    Argv kept{argv.at(0)};
    for (std::size_t at = 1; at < argv.size(); ++at) {
        const std::string option = argv[at].substr(argv[at].starts_with("--") ? 1 : 0);
        if (at + 1 < argv.size() &&
            (option == "-m" || option == "-mem-path" || option == "-readconfig" ||
             (option == "-object" && hints_at_hugepages(argv[at + 1])))) {
            kept.insert(kept.end(), {option, argv[++at]});
        } else if (option == "-mem-prealloc") {
            kept.push_back(option);
        } else if (hints_at_hugepages(option)) {
            return std::nullopt;
        }
    }
    try {
        return parse_command_line(kept, read_config);
    } catch (const Unreadable&) {
        return std::nullopt;
    }
}

std::optional<std::vector<HugeDemand>> demands_of(const CommandLine& line) {
    const bool prealloc = line.has("mem-prealloc");
    std::vector<HugeDemand> demands;
    for (const Entry* entry : line.all("object")) {
        const Properties& object = entry->properties;
        if (object.has("mem-path") || object.boolean("hugetlb").value_or(false)) {
            demands.push_back({object.string("mem-path").value_or(""),
                               std::min(object.size("size").value_or(0), backend_size_limit),
                               object.boolean("prealloc").value_or(prealloc),
                               object.boolean("share").value_or(false)});
        }
    }
    if (const Entry* path = line.find("mem-path")) {
        const auto size = read_ram_size(line, {});
        if (!size) {
            return std::nullopt;
        }
        demands.push_back({path->value, *size, prealloc});
    }
    return demands;
}

} // namespace

std::optional<std::vector<HugeDemand>> huge_demands(const Argv& argv,
                                                    const ConfigReader& read_config) {
    const auto line = memory_options(argv, read_config);
    try {
        return line ? demands_of(*line) : std::nullopt;
    } catch (const Unreadable&) { // QEMU refuses such a value too, and takes nothing
        return std::vector<HugeDemand>{};
    }
}

} // namespace qemu
