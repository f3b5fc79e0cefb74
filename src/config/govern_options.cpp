#include "config/govern_options.hpp"

#include "config/values.hpp"
#include "prealloc/host/mounts.hpp"
#include "prealloc/system/text.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace config {
namespace {

void set_cgroups(GovernorSettings& settings, const std::string& text) {
    settings.cgroups.clear();
    for (auto name : prealloc::split(text, ",")) {
        constexpr std::string_view mount = "/sys/fs/cgroup";
        name = prealloc::trim(name);
        std::string path;
        for (const auto part : prealloc::split(
                 prealloc::is_within(name, mount) ? name.substr(mount.size()) : name, "/")) {
            path += "/" + std::string(part);
        }
        if (path.empty() || prealloc::contains(path + "/", "/../") ||
            prealloc::contains(path + "/", "/./")) {
            throw UsageError("'" + std::string(name) +
                             "' is not a cgroup below the root, such as system.slice");
        }
        for (const auto& other : settings.cgroups) {
            if (prealloc::is_within(path, other) || prealloc::is_within(other, path)) {
                throw UsageError(fmt::format(
                    "one of {} and {} holds the other; name only the outer one", other, path));
            }
        }
        settings.cgroups.push_back(std::move(path));
    }
    if (settings.cgroups.empty()) {
        throw UsageError("name at least one cgroup, such as system.slice");
    }
}

double parse_percent(const std::string& text) {
    return parse_decimal(text.ends_with('%') ? text.substr(0, text.size() - 1) : text, 0, 100);
}

} // namespace

const Options<GovernorSettings>& govern_options() {
    using Text = const std::string&;
    static const Options<GovernorSettings> options{
        {{"cgroups", "LIST", "the cgroups to narrow", "system.slice,user.slice"}, set_cgroups},
        {{"high", "PERCENT", "take a core above this percentage of steal", "4"},
         [](GovernorSettings& to, Text text) { to.marks.high = parse_percent(text); }},
        {{"low", "PERCENT", "give a core back below this percentage", "1.5"},
         [](GovernorSettings& to, Text text) { to.marks.low = parse_percent(text); }},
        {{"interval", "SECONDS", "the seconds between steps", "1"},
         [](GovernorSettings& to, Text text) { to.interval = parse_seconds(text); }},
        {{"dry-run", "", "only print what would be done"},
         [](GovernorSettings& to, Text text) { to.dry_run = parse_switch(text); }},
    };
    return options;
}

} // namespace config
