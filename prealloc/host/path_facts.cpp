#include "prealloc/host/path_facts.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

namespace prealloc {
namespace {

std::optional<std::uint64_t> size_option(const Mount& mount, std::string_view name) {
    return parse_size(mount.option(name).value_or(""));
}

void examine_file_system(const Host& host, const std::string& existing, dev_t device,
                         PathFacts& facts) {
    struct statfs system {};
    const auto type =
        ::statfs(existing.c_str(), &system) == 0 ? static_cast<std::uint32_t>(system.f_type) : 0;
    if (type != HUGETLBFS_MAGIC && type != TMPFS_MAGIC) {
        return;
    }
    std::array<char, PATH_MAX> resolved{};
    const Mount* mount = ::realpath(existing.c_str(), resolved.data()) != nullptr
                             ? mount_holding(host.mounts, resolved.data())
                             : nullptr;
    facts.mount_point = mount != nullptr ? mount->point : existing;
    const auto block_bytes = static_cast<std::uint64_t>(system.f_bsize);
    if (type == TMPFS_MAGIC) {
        facts.is_on_tmpfs = true;
        facts.tmpfs_device = device;
        facts.has_huge_option = mount != nullptr && mount->option("huge"); // "never" is not shown
        if (system.f_blocks > 0) {
            facts.tmpfs_bytes = system.f_blocks * block_bytes;
            facts.tmpfs_free_bytes = system.f_bavail * block_bytes;
        }
        return;
    }
    facts.page_size = block_bytes;
    // With min_size= alone, the kernel reports a limit of -1.
    if (static_cast<std::int64_t>(system.f_blocks) > 0) {
        facts.quota_pages = system.f_blocks;
        facts.quota_free_pages = system.f_bfree;
    }
    if (mount != nullptr) {
        const auto used = facts.quota_pages.value_or(0) - facts.quota_free_pages;
        facts.set_aside_pages =
            left_after(size_option(*mount, "min_size").value_or(0) / facts.page_size, used);
    }
}

PathFacts examine_live_path(const Host& host, const std::string& path) {
    constexpr std::uint64_t stat_block_bytes = 512;
    PathFacts facts;
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0) {
        facts.kind = S_ISDIR(status.st_mode) ? PathFacts::Kind::directory : PathFacts::Kind::file;
        examine_file_system(host, path, status.st_dev, facts);
        if (S_ISREG(status.st_mode) && facts.page_size != 0) {
            facts.file_size = static_cast<std::uint64_t>(status.st_size);
            facts.present_pages = status.st_blocks * stat_block_bytes / facts.page_size;
        } else if (S_ISREG(status.st_mode) && facts.is_on_tmpfs) {
            facts.file_size = static_cast<std::uint64_t>(status.st_size);
            facts.present_bytes = status.st_blocks * stat_block_bytes;
        } else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
            facts.is_on_tmpfs = false; // a device's memory is not that of /dev
            facts.tmpfs_bytes.reset();
            facts.is_device = true;
        }
        return facts;
    }
    const int code = errno;
    const std::string parent = parent_directory(path);
    if (code == ENOENT && !path.empty() && ::stat(parent.c_str(), &status) == 0) {
        facts.kind = PathFacts::Kind::new_file;
        examine_file_system(host, parent, status.st_dev, facts);
    } else {
        facts.why_unusable = errno_text(code);
    }
    return facts;
}

PathFacts described_by(const Mount& mount, const Host& host) {
    PathFacts facts;
    facts.kind = PathFacts::Kind::directory;
    facts.page_size = size_option(mount, "pagesize").value_or(0);
    if (facts.page_size == 0) {
        facts.page_size = host.default_page_size;
    }
    facts.mount_point = mount.point;
    if (const auto quota = size_option(mount, "size")) {
        facts.quota_pages = facts.quota_free_pages = *quota / facts.page_size;
    }
    return facts;
}

} // namespace

PathFacts examine_path(const Sysroot& root, const Host& host, const std::string& path) {
    if (root.is_live()) {
        return examine_live_path(host, path);
    }
    const Mount* mount = mount_holding(host.mounts, path);
    if (mount != nullptr && mount->type == "hugetlbfs") {
        return described_by(*mount, host);
    }
    PathFacts local = examine_live_path(host, path);
    if (mount != nullptr && mount->type == "tmpfs" && local.page_size == 0 && !local.is_device) {
        local.kind =
            local.kind == PathFacts::Kind::unusable ? PathFacts::Kind::directory : local.kind;
        local.mount_point = mount->point;
        local.is_on_tmpfs = true;
        local.has_huge_option = mount->option("huge").value_or("never") != "never";
        local.tmpfs_bytes = size_option(*mount, "size");
        local.tmpfs_free_bytes = local.tmpfs_bytes.value_or(0);
    }
    const Mount usual{"hugetlbfs", "/dev/hugepages", "/", ""};
    if (local.page_size == 0 && mount == nullptr && is_within(path, usual.point)) {
        return described_by(usual, host);
    }
    return local;
}

std::uint64_t missing_bytes(std::uint64_t size, std::uint64_t file_size,
                            std::uint64_t present_bytes) {
    return left_after(size, left_after(present_bytes, left_after(file_size, size)));
}

} // namespace prealloc
