#include "prealloc/host/transparent_pages.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace prealloc {

SmallPages read_small_pages(const Sysroot& root) {
    const std::string folder = "/sys/kernel/mm/transparent_hugepage";
    const auto chosen = [&](const std::string& file) { // as in "always [madvise] never"
        const std::string text = root.text_or_empty(file);
        const auto start = text.find('[') + 1;
        return start == 0 ? "" : text.substr(start, text.find(']') - start);
    };
    // From Linux 6.8, each size may have a setting of its own.
    const auto size = parse_number(trim(root.text_or_empty(folder + "/hpage_pmd_size")));
    const std::string own =
        fmt::format("{}/hugepages-{}kB/enabled", folder, size.value_or(0) / KiB);
    const std::string of_size = chosen(own);
    const std::string file = of_size.empty() || of_size == "inherit" ? folder + "/enabled" : own;
    SmallPages small;
    if (chosen(file) == "never") {
        small.private_memory = {file, "madvise"};
    }
    if (const std::string shared = chosen(folder + "/shmem_enabled");
        shared == "never" || shared == "deny") {
        small.shared_memory = {folder + "/shmem_enabled", "advise"};
    }
    return small;
}

} // namespace prealloc
