#pragma once

#include "fuzz.hpp"
#include "prealloc/system/descriptor.hpp"
#include "qemu/guest.hpp"
#include "qemu/huge_demand.hpp"
#include "qemu/rewrite.hpp"
#include "qemu/unreadable.hpp"

#include <set>

/// The edits of a hand-over: a value of each type, and a removal.
inline qemu::Edits edits_for(const qemu::Backend& backend) {
    qemu::Edits edits{{"share", true},
                      {"prealloc-threads", std::uint64_t{3}},
                      {"host-nodes", qemu::IdSet{1, 3}},
                      {"policy", std::string("bind")},
                      {"prealloc-context"}};
    if (backend.type == qemu::Backend::Type::file) {
        edits.push_back({"mem-path", std::string("/a,b=c")});
    }
    return edits;
}

inline void compare_backends(const qemu::Backend& before, const qemu::Backend& after) {
    require(before.id == after.id && before.size == after.size && before.type == after.type &&
                before.use == after.use && before.guest_node == after.guest_node &&
                before.prealloc == after.prealloc && before.hugetlb == after.hugetlb &&
                before.has_block_naming == after.has_block_naming,
            "a rewrite keeps what it does not name");
    require(!before.entry ||
                (after.share && after.has_prealloc_threads && !after.has_prealloc_context &&
                 after.policy.nodes == qemu::IdSet{1, 3} &&
                 (after.type != qemu::Backend::Type::file || after.mem_path == "/a,b=c")),
            "a rewrite sets what it names");
}

/// Reads a line, in which every `-readconfig` file holds `config`, then rewrites all of its
/// backends, and reads the result.
inline void read_and_rewrite(const qemu::Argv& argv, std::string_view config) {
    const auto read_config = [&](const std::string& /*path*/) { return std::string(config); };
    static_cast<void>(qemu::is_query(argv));
    static_cast<void>(qemu::huge_demands(argv, read_config));
    const std::string name = qemu::guest_name(argv, read_config);
    qemu::Guest before;
    try {
        before = qemu::read_guest(argv, read_config);
    } catch (const qemu::Unreadable&) {
        return;
    }
    require(before.name == name, "both readers find the same name");

    qemu::Changes changes;
    std::set<std::size_t> edited;
    for (const auto& backend : before.backends) {
        if (backend.entry) {
            changes.objects[*backend.entry] = edits_for(backend);
            edited.insert(before.line.entries[*backend.entry].argument + 1);
        }
    }
    int fd = 1 << 30;
    const auto result = qemu::rewrite(before.line, changes, [&] { return fd++; });
    require(result.argv.size() == argv.size(), "a rewrite keeps the number of arguments");
    for (std::size_t at = 0; at < argv.size(); ++at) {
        require(edited.contains(at) || result.argv[at] == argv[at], "other arguments stay");
    }

    const qemu::Guest after = qemu::read_guest(result.argv, [&](const std::string& path) {
        for (const auto& file : result.files) {
            if (path == prealloc::descriptor_path(file.fd)) {
                return file.text;
            }
        }
        return std::string(config);
    });
    require(after.name == name && after.processors.at_start == before.processors.at_start &&
                after.backends.size() == before.backends.size(),
            "a rewrite keeps the guest");
    for (std::size_t index = 0; index < before.backends.size(); ++index) {
        compare_backends(before.backends[index], after.backends[index]);
    }
}
