#include "ctl/status/arriving.hpp"

#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

namespace status {
namespace {

bool may_be_private_hugepages(const qemu::Backend& backend) {
    return !backend.share && (backend.hugetlb || !backend.mem_path.empty());
}

bool has_run_under_kvm(const prealloc::Sysroot& root, int pid) {
    constexpr std::size_t guest_time = 40;
    const std::string stat = root.text_or_empty(prealloc::process_directory(pid) + "/stat");
    return prealloc::stat_number(stat, guest_time).value_or(0) > 0;
}

} // namespace

bool may_be_arriving(const prealloc::Sysroot& root, const qemu::Process& process,
                     const std::optional<qemu::Guest>& guest) {
    // By the words, which are there even if the line cannot be described.
    const bool is_target = std::ranges::any_of(process.argv, [](const std::string& word) {
        return word == "-incoming" || word == "--incoming";
    });
    return is_target &&
           (!guest || std::ranges::any_of(guest->backends, may_be_private_hugepages)) &&
           !has_run_under_kvm(root, process.pid);
}

} // namespace status
