#include "qemu/rewrite.hpp"

#include "prealloc/system/descriptor.hpp"
#include "qemu/json_option.hpp"
#include "qemu/key_values.hpp"

#include <functional>
#include <set>

namespace qemu {

Rewritten rewrite(const CommandLine& line, const Changes& changes,
                  const std::function<int()>& next_fd) {
    Rewritten result;
    const auto add_file = [&](std::string text) {
        result.files.push_back({next_fd(), std::move(text)});
        return prealloc::descriptor_path(result.files.back().fd);
    };

    Argv edited = line.argv;
    std::map<std::size_t, std::vector<Section>> configs;
    for (const auto& [index, edits] : changes.objects) {
        const Entry& entry = line.entries.at(index);
        if (entry.section) {
            auto& sections =
                configs.try_emplace(entry.argument, line.configs.at(entry.argument)).first->second;
            Section& section = sections.at(*entry.section);
            section.text = rewrite_section(section, edits);
        } else if (entry.value.starts_with('{')) {
            edited[entry.argument + 1] = rewrite_json_option(entry.value, edits);
        } else {
            edited[entry.argument + 1] =
                rewrite_key_values(entry.properties, edits, implied_key(entry.name));
        }
    }
    for (const auto& [argument, sections] : configs) {
        std::string text;
        for (const Section& section : sections) {
            text += section.text;
        }
        edited[argument + 1] = add_file(std::move(text));
    }

    std::set<std::size_t> dropped;
    for (const auto& name : changes.dropped) {
        for (const Entry* entry : line.all(name)) {
            dropped.insert({entry->argument, entry->argument + 1});
        }
    }
    Argv& argv = result.argv;
    argv.push_back(edited.at(0));
    argv.insert(argv.end(), changes.leading.begin(), changes.leading.end());
    for (std::size_t at = 1; at < edited.size(); ++at) {
        if (!dropped.contains(at)) {
            argv.push_back(edited[at]);
        }
    }
    argv.insert(argv.end(), changes.trailing.begin(), changes.trailing.end());
    if (!changes.config.empty()) {
        argv.insert(argv.end(), {"-readconfig", add_file(changes.config)});
    }
    return result;
}

std::string object_option(const Edits& properties) {
    return rewrite_key_values({}, properties, implied_key("object"));
}

} // namespace qemu
