#include "prealloc/system/sysroot.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace prealloc {
namespace {

bool means_absent(int code) {
    return code == ENOENT || code == ENOTDIR || code == ESRCH;
}

struct CloseDirectory {
    void operator()(DIR* directory) const { ::closedir(directory); }
};

} // namespace

std::optional<std::string> Sysroot::text(const std::string& file) const {
    const std::string full = path(file);
    const Descriptor opened(::open(full.c_str(), O_RDONLY | O_CLOEXEC));
    if (!opened) {
        if (means_absent(errno)) {
            return std::nullopt;
        }
        throw_errno("read", full);
    }
    return read_all(opened.get(), full, 64 * MiB);
}

std::string Sysroot::text_or_empty(const std::string& file) const {
    try {
        return text(file).value_or("");
    } catch (const Error&) {
        return {};
    }
}

std::optional<std::uint64_t> Sysroot::number(const std::string& file) const {
    const auto content = text(file);
    const auto value = content ? parse_number(trim(*content)) : std::nullopt;
    if (content && !value) {
        throw Error("cannot read " + path(file) + ": it does not hold a number");
    }
    return value;
}

std::optional<IdSet> Sysroot::ids(const std::string& file) const {
    const auto content = text(file);
    if (!content || trim(*content) == "(null)") { // how some kernels print an unset mask
        return std::nullopt;
    }
    auto set = IdSet::parse(*content);
    if (!set) {
        throw Error("cannot read " + path(file) + ": it does not hold a list such as 0-3,8");
    }
    return set;
}

std::vector<std::uint64_t> Sysroot::numbered(const std::string& directory, std::string_view prefix,
                                             std::string_view suffix) const {
    const std::string full = path(directory);
    const std::unique_ptr<DIR, CloseDirectory> listing(::opendir(full.c_str()));
    if (!listing) {
        if (means_absent(errno)) {
            return {};
        }
        throw_errno("list", full);
    }
    std::vector<std::uint64_t> numbers;
    while (const dirent* entry = ::readdir(listing.get())) {
        std::string_view name = entry->d_name;
        if (name.size() > prefix.size() + suffix.size() && name.starts_with(prefix) &&
            name.ends_with(suffix)) {
            name.remove_prefix(prefix.size());
            name.remove_suffix(suffix.size());
            if (const auto value = parse_number(name)) {
                numbers.push_back(*value);
            }
        }
    }
    std::sort(numbers.begin(), numbers.end());
    return numbers;
}

void Sysroot::write(const std::string& file, std::string_view text) const {
    const std::string full = path(file);
    write_all(Descriptor::open(full, O_WRONLY | O_TRUNC).get(), full, text);
}

} // namespace prealloc
