#include "prealloc/host/mounts.hpp"

#include "prealloc/system/text.hpp"

#include <algorithm>

namespace prealloc {
namespace {

/// The kernel writes blanks in a path as \040.
std::string unescape_octal(std::string_view field) {
    std::string path;
    for (std::size_t at = 0; at < field.size(); ++at) {
        const auto code =
            field[at] == '\\' ? parse_number(field.substr(at + 1, 3), 8) : std::nullopt;
        path += code ? static_cast<char>(*code) : field[at];
        at += code ? 3 : 0;
    }
    return path;
}

} // namespace

std::optional<std::string> Mount::option(std::string_view name) const {
    for (const auto item : split(options, ",")) {
        const auto key = item.substr(0, item.find('='));
        if (key == name) {
            return std::string(item.substr(std::min(item.size(), key.size() + 1)));
        }
    }
    return std::nullopt;
}

std::vector<Mount> read_mounts(const Sysroot& root, const std::string& process) {
    std::vector<Mount> mounts;
    const std::string detailed = root.text_or_empty(process + "/mountinfo");
    for (const auto line : split(detailed, "\n")) {
        const auto fields = split(line, " ");
        const auto dash = std::find(fields.begin(), fields.end(), "-");
        if (dash - fields.begin() >= 6 && fields.end() - dash >= 3) {
            mounts.push_back({std::string(dash[1]), unescape_octal(fields[4]),
                              unescape_octal(fields[3]), std::string(fields.back()),
                              parse_device(fields[2], 10)});
        }
    }
    // Captures of other machines often hold only the short form.
    const std::string brief = mounts.empty() ? root.text_or_empty("/proc/mounts") : "";
    for (const auto line : split(brief, "\n")) {
        if (const auto fields = split(line, " "); fields.size() >= 4) {
            mounts.push_back(
                {std::string(fields[2]), unescape_octal(fields[1]), "/", std::string(fields[3])});
        }
    }
    return mounts;
}

bool is_within(std::string_view path, std::string_view directory) {
    return path.starts_with(directory) &&
           (path.size() == directory.size() || directory.ends_with('/') ||
            path[directory.size()] == '/');
}

const Mount* mount_holding(const std::vector<Mount>& mounts, std::string_view path) {
    const Mount* best = nullptr;
    for (const auto& mount : mounts) {
        if (is_within(path, mount.point) &&
            (best == nullptr || mount.point.size() >= best->point.size())) {
            best = &mount;
        }
    }
    return best;
}

} // namespace prealloc
