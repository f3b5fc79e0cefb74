#include "prealloc/host/transparent_pages.hpp"

#include "prealloc/system/sizes.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

namespace prealloc {

TransparentPages read_transparent_pages(const Sysroot& root) {
    const std::string folder = "/sys/kernel/mm/transparent_hugepage";
    const auto chosen = [&](const std::string& file) { // as in "always [madvise] never"
        const std::string text = root.text_or_empty(file);
        const auto start = text.find('[') + 1;
        return start == 0 ? "" : text.substr(start, text.find(']') - start);
    };
    // From Linux 6.8, each size may have settings of its own.
    const auto size = parse_number(trim(root.text_or_empty(folder + "/hpage_pmd_size")));
    const auto in_force = [&](const char* name) {
        const std::string own =
            fmt::format("{}/hugepages-{}kB/{}", folder, size.value_or(0) / KiB, name);
        const std::string value = chosen(own);
        const std::string common = fmt::format("{}/{}", folder, name);
        return value.empty() || value == "inherit" ? std::pair(common, chosen(common))
                                                   : std::pair(own, value);
    };
    const auto [file, for_private] = in_force("enabled");
    const std::string for_shared = in_force("shmem_enabled").second;
    const bool is_denied = chosen(shared_pages_file) == "deny";
    return {for_private == "never" ? file : "", is_denied,
            !is_denied && !for_shared.empty() && for_shared != "never",
            !root.is_live() || ::madvise(nullptr, 0, collapse_advice) == 0};
}

} // namespace prealloc
