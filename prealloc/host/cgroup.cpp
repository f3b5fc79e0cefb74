#include "prealloc/host/cgroup.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <sys/stat.h>

namespace prealloc {
namespace {

struct Membership {
    bool version1 = false;
    std::string path;
};

/// Where `controller` has a version 1 hierarchy, the place in that; else the place in version 2's.
std::optional<Membership> membership(std::string_view table, std::string_view controller) {
    std::optional<Membership> unified;
    for (const auto line : split(table, "\n")) {
        const auto first = line.find(':');
        const auto second = line.find(':', first + 1);
        if (second == std::string_view::npos) {
            continue;
        }
        const auto controllers = split(line.substr(first + 1, second - first - 1), ",");
        const std::string path(line.substr(second + 1));
        if (std::find(controllers.begin(), controllers.end(), controller) != controllers.end()) {
            return Membership{true, path};
        }
        if (controllers.empty()) {
            unified = Membership{false, path};
        }
    }
    return unified;
}

Mount mount_of(const Membership& member, const std::string& controller,
               const std::vector<Mount>& mounts) {
    Mount home{"", member.version1 ? "/sys/fs/cgroup/" + controller : "/sys/fs/cgroup", "/", ""};
    for (const auto& mount : mounts) {
        const bool right_kind =
            member.version1 ? mount.type == "cgroup" &&
                                  contains("," + mount.options + ",", "," + controller + ",")
                            : mount.type == "cgroup2";
        if (right_kind && is_within(member.path, mount.root)) {
            home = mount;
        }
    }
    return home;
}

/// "No limit" is sometimes printed as a number just under 2^63.
constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;

std::optional<std::uint64_t> number_in(const Sysroot& root, const std::string& file) {
    return parse_number(trim(root.text_or_empty(file)));
}

/// A counter that has run below zero says nothing.
std::optional<std::uint64_t> usage_in(const Sysroot& root, const std::string& file) {
    const auto bytes = number_in(root, file);
    return bytes < unlimited ? bytes : std::nullopt;
}

std::uint64_t unreclaimable_bytes(const Sysroot& root, const std::string& directory,
                                  bool version1) {
    const std::string stat = root.text_or_empty(directory + "/memory.stat");
    auto used =
        usage_in(root, directory + (version1 ? "/memory.usage_in_bytes" : "/memory.current"))
            .value_or(0);
    for (const std::string cache : {"active_file ", "inactive_file ", "slab_reclaimable "}) {
        used = left_after(used, labelled_number(stat, (version1 ? "total_" : "") + cache));
    }
    return used;
}

/// The limits that the files of that name set on the cgroup and above it.
std::vector<MemoryLimit> memory_limits_of(const Sysroot& root, const Cgroup& cgroup,
                                          const std::string& name) {
    std::vector<MemoryLimit> limits;
    for (const auto& directory : cgroup.lineage) {
        const std::string file = fmt::format("{}/{}", directory, name);
        if (const auto limit = number_in(root, file).value_or(unlimited); limit < unlimited) {
            struct stat status {};
            ::stat(root.path(file).c_str(), &status);
            limits.push_back({file, limit, unreclaimable_bytes(root, directory, cgroup.version1),
                              status.st_ino});
        }
    }
    return limits;
}

std::string size_label(std::uint64_t page_size) {
    if (page_size >= GiB) {
        return std::to_string(page_size / GiB) + "GB";
    }
    return page_size >= MiB ? std::to_string(page_size / MiB) + "MB"
                            : std::to_string(page_size / KiB) + "KB";
}

} // namespace

std::uint64_t HugetlbLimit::free_pages() const {
    return left_after(limit_bytes, used_bytes) / page_size;
}

Cgroup find_cgroup(const Sysroot& root, const std::vector<Mount>& mounts,
                   const std::string& controller, const std::string& process,
                   const std::string& instead) {
    auto member = membership(root.text_or_empty("/proc/" + process + "/cgroup"), controller);
    if (!member) {
        return {};
    }
    member->path = instead.empty() ? member->path : instead;
    Cgroup cgroup{member->version1, member->path, mount_of(*member, controller, mounts), {}};
    cgroup.lineage.push_back(cgroup.mount.point);
    const auto below = std::string_view(member->path)
                           .substr(std::min(cgroup.mount.root.size(), member->path.size()));
    for (const auto name : split(below, "/")) {
        cgroup.lineage.push_back(cgroup.lineage.back() + "/" + std::string(name));
    }
    return cgroup;
}

std::vector<MemoryLimit> read_memory_limits(const Sysroot& root, const std::vector<Mount>& mounts,
                                            const std::string& process) {
    const Cgroup cgroup = find_cgroup(root, mounts, "memory", process);
    if (cgroup.version1) {
        return memory_limits_of(root, cgroup, "memory.limit_in_bytes");
    }
    auto limits = memory_limits_of(root, cgroup, "memory.max");
    std::ranges::move(memory_limits_of(root, cgroup, "memory.high"), std::back_inserter(limits));
    return limits;
}

std::vector<HugetlbLimit> read_hugetlb_limits(const Sysroot& root, const std::vector<Mount>& mounts,
                                              const std::vector<std::uint64_t>& page_sizes,
                                              const std::string& process,
                                              const std::string& instead) {
    const Cgroup cgroup = find_cgroup(root, mounts, "hugetlb", process, instead);
    const char* limit_name = cgroup.version1 ? "limit_in_bytes" : "max";
    const char* usage_name = cgroup.version1 ? "usage_in_bytes" : "current";
    std::vector<HugetlbLimit> limits;
    for (const auto& directory : cgroup.lineage) {
        for (const auto page_size : page_sizes) {
            for (const bool reservations : {false, true}) {
                const std::string pool = directory + "/hugetlb." + size_label(page_size);
                const std::string stem = pool + (reservations ? ".rsvd." : ".");
                const auto limit = number_in(root, stem + limit_name).value_or(unlimited);
                if (limit < unlimited) {
                    limits.push_back({stem + limit_name, page_size, limit,
                                      usage_in(root, stem + usage_name).value_or(0), reservations,
                                      usage_in(root, pool + ".rsvd." + usage_name)});
                }
            }
        }
    }
    if (std::any_of(mounts.begin(), mounts.end(), [](const Mount& mount) {
            return mount.type == "cgroup2" && mount.option("memory_hugetlb_accounting");
        })) {
        const Cgroup memory = find_cgroup(root, mounts, "memory", process, instead);
        for (const auto& limit : memory_limits_of(root, memory, "memory.max")) {
            for (const auto page_size : page_sizes) {
                limits.push_back(
                    {limit.file, page_size, limit.limit_bytes, limit.used_bytes, false});
            }
        }
    }
    return limits;
}

} // namespace prealloc
