#include "ctl/status/arriving.hpp"

#include "prealloc/host/mounts.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

#include <sys/stat.h>

namespace status {
namespace {

using prealloc::Sysroot;

bool is_incoming_option(const std::string& word) {
    return word == "-incoming" || word == "--incoming";
}

bool has_run_under_kvm(const Sysroot& root, const std::string& process) {
    constexpr std::size_t guest_time = 40;
    return prealloc::stat_number(root.text_or_empty(process + "/stat"), guest_time).value_or(0) > 0;
}

/// The page size of each hugetlbfs, by its device. The process may have mounts that we lack, and
/// files from mounts that it lacks.
std::map<dev_t, std::uint64_t> hugepage_devices(const Sysroot& root, const std::string& process) {
    std::map<dev_t, std::uint64_t> devices;
    for (const std::string& viewer : {process, std::string("/proc/self")}) {
        for (const prealloc::Mount& mount : prealloc::read_mounts(root, viewer)) {
            const auto page_size = prealloc::parse_size(mount.option("pagesize").value_or(""));
            if (mount.type == "hugetlbfs" && page_size) {
                devices[mount.device] = *page_size;
            }
        }
    }
    try { // the memfds of each page size are in a file system that is mounted nowhere
        for (const auto kib : root.numbered("/sys/kernel/mm/hugepages", "hugepages-", "kB")) {
            const auto sample = prealloc::create_huge_memfd(kib * prealloc::KiB, 0);
            if (struct stat facts{}; ::fstat(sample.get(), &facts) == 0) {
                devices[facts.st_dev] = kib * prealloc::KiB;
            }
        }
    } catch (const prealloc::Error&) { // a capture of another host, or a confined reader
    }
    return devices;
}

} // namespace

std::optional<std::vector<WritableMapping>> mappings_if_arriving(const Sysroot& root,
                                                                 const qemu::Process& process) {
    const std::string directory = prealloc::process_directory(process.pid);
    if (std::ranges::none_of(process.argv, is_incoming_option) ||
        has_run_under_kvm(root, directory)) {
        return std::nullopt;
    }
    auto page_sizes = hugepage_devices(root, directory);
    std::vector<WritableMapping> mappings;
    bool has_private_hugepages = false;
    for (const auto& listed : prealloc::read_listed_mappings(directory, root)) {
        if (listed.is_writable) {
            mappings.push_back({listed.size, page_sizes[listed.device]});
            has_private_hugepages |= mappings.back().huge_page_size != 0 && !listed.is_shared;
        }
    }
    return has_private_hugepages ? std::optional(mappings) : std::nullopt;
}

} // namespace status
