#include "ctl/govern/cpusets.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

#include <filesystem>

namespace govern {
namespace {

namespace fs = std::filesystem;

const std::string record_directory = "/run/qemu-prealloc-govern";
const std::string record_file = record_directory + "/record.json";

std::string file_of(const std::string& cgroup, const std::string& name) {
    return hierarchy + cgroup + "/" + name;
}

IdSet listed(std::string_view text) {
    return IdSet::parse(text).value_or(IdSet{});
}

} // namespace

Cpusets::Cpusets(prealloc::Sysroot root, std::vector<std::string> cgroups, bool dry_run)
    : root_(std::move(root)), cgroups_(std::move(cgroups)), dry_run_(dry_run) {
    if (dry_run_) {
        return;
    }
    std::error_code ignored; // opening it reports any failure
    fs::create_directories(root_.path(record_directory), ignored);
    lock_ = prealloc::Descriptor::open(root_.path(record_directory), O_RDONLY | O_DIRECTORY);
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
        throw prealloc::Error("another governor is running; stop it first, or use --dry-run");
    }
    load_record();
    recovered_ = changes_.size();
    restore();
}

std::optional<std::string> Cpusets::setting(const std::string& cgroup) const {
    const auto text = root_.text(file_of(cgroup, "cpuset.cpus"));
    return text ? std::optional(std::string(prealloc::trim(*text))) : std::nullopt;
}

IdSet Cpusets::own_cpus(const std::string& cgroup, const IdSet& online) {
    std::string own = setting(cgroup).value_or("");
    if (const auto change = changes_.find(cgroup); change != changes_.end()) {
        // What someone else has written since is the setting to come back to.
        change->second.original = own == change->second.written ? change->second.original : own;
        own = change->second.original;
    }
    const IdSet above = listed(
        root_.text_or_empty(file_of(prealloc::parent_directory(cgroup), "cpuset.cpus.effective")));
    const IdSet open = above.empty() ? online : above & online;
    return (listed(own) & open).empty() ? open : listed(own) & open;
}

IdSet Cpusets::usable(const IdSet& online) {
    IdSet cpus;
    for (const auto& cgroup : cgroups_) {
        if (fs::exists(root_.path(hierarchy + cgroup))) {
            cpus |= own_cpus(cgroup, online);
        }
    }
    return cpus;
}

std::vector<IdSet> Cpusets::masks_to_serve(const IdSet& online) {
    std::vector<IdSet> masks;
    for (const auto& cgroup : cgroups_) {
        if (fs::exists(root_.path(hierarchy + cgroup))) {
            const IdSet open = own_cpus(cgroup, online);
            walk_cgroups(root_, cgroup, [&](const std::string& member) {
                masks.push_back(member == cgroup
                                    ? open
                                    : listed(root_.text_or_empty(file_of(member, "cpuset.cpus"))) &
                                          open);
                for (const auto& [thread, mask] : thread_masks(root_, member)) {
                    masks.push_back(mask & open);
                }
            });
        }
    }
    return masks;
}

void Cpusets::enable_cpuset(const std::string& cgroup) {
    for (auto slash = cgroup.find('/'); slash != std::string::npos;
         slash = cgroup.find('/', slash + 1)) {
        const std::string above = cgroup.substr(0, slash);
        if (!prealloc::contains(root_.text_or_empty(file_of(above, "cgroup.subtree_control")),
                                "cpuset")) {
            enabled_in_.push_back(above);
            save_record();
            root_.write(file_of(above, "cgroup.subtree_control"), "+cpuset");
        }
    }
}

void Cpusets::withhold(const IdSet& cpus, const IdSet& online) {
    if (dry_run_ || cpus.empty()) {
        restore();
        return;
    }
    for (const auto& cgroup : cgroups_) {
        const IdSet own =
            fs::exists(root_.path(hierarchy + cgroup)) ? own_cpus(cgroup, online) : IdSet{};
        const std::string wanted = own.avoiding(cpus).to_string();
        if (!own.empty() && wanted != setting(cgroup) &&
            (changes_.contains(cgroup) || !(own & cpus).empty())) {
            pins_ = find_task_pins(root_, pins_);
            narrow(cgroup, wanted);
            restore_task_pins(root_, pins_);
            save_record();
        }
    }
}

void Cpusets::narrow(const std::string& cgroup, const std::string& wanted) {
    if (!setting(cgroup)) {
        enable_cpuset(cgroup);
    }
    const std::string present = setting(cgroup).value_or("");
    Change& change = changes_.try_emplace(cgroup, Change{present, "", ""}).first->second;
    change.previous = present;
    change.written = wanted;
    save_record();
    root_.write(file_of(cgroup, "cpuset.cpus"), wanted + "\n");
}

void Cpusets::restore() {
    if (changes_.empty() && enabled_in_.empty()) {
        return;
    }
    pins_ = find_task_pins(root_, pins_);
    std::set<std::string> as_found;
    for (const auto& [cgroup, change] : changes_) {
        const auto present = setting(cgroup);
        if (present == change.written || present == change.previous) {
            put_back(cgroup, change.original);
            if (change.original.empty()) {
                as_found.insert(cgroup);
            }
        }
    }
    for (auto above = enabled_in_.rbegin(); above != enabled_in_.rend(); ++above) {
        disable_cpuset_if_unused(*above, as_found);
    }
    restore_task_pins(root_, pins_);
    pins_.clear();
    changes_.clear();
    enabled_in_.clear();
    fs::remove(root_.path(record_file));
}

/// Switching the controller off would wipe whatever others have set below `above` since.
void Cpusets::disable_cpuset_if_unused(const std::string& above,
                                       const std::set<std::string>& as_found) const {
    bool is_used = false;
    walk_cgroups(root_, above, [&](const std::string& cgroup) {
        const auto is_set = [&](const char* name) {
            return !listed(root_.text_or_empty(file_of(cgroup, name))).empty();
        };
        is_used =
            is_used || (cgroup != above && (is_set("cpuset.mems") ||
                                            (is_set("cpuset.cpus") && !as_found.contains(cgroup))));
    });
    try {
        if (!is_used) {
            root_.write(file_of(above, "cgroup.subtree_control"), "-cpuset");
        }
    } catch (const prealloc::Error&) { // a cgroup below has enabled it for its own children since
    }
}

void Cpusets::put_back(const std::string& cgroup, const std::string& original) const {
    try {
        root_.write(file_of(cgroup, "cpuset.cpus"), original + "\n");
    } catch (const prealloc::Error& error) {
        if (error.code() != ENOSPC) {
            throw;
        }
        // The kernel will not empty the list of a cgroup with tasks. Every CPU means the same.
        root_.write(file_of(cgroup, "cpuset.cpus"),
                    root_.text_or_empty("/sys/devices/system/cpu/possible"));
    }
}

void Cpusets::save_record() const {
    nlohmann::json record{{"format", 1},
                          {"enabled_in", enabled_in_},
                          {"cgroups", nlohmann::json::object()},
                          {"pins", nlohmann::json::array()}};
    for (const auto& [thread, pin] : pins_) {
        record["pins"].push_back({thread, pin.wanted.to_string(), pin.seen.to_string()});
    }
    for (const auto& [cgroup, change] : changes_) {
        record["cgroups"][cgroup] = {{"original", change.original},
                                     {"previous", change.previous},
                                     {"written", change.written}};
    }
    const std::string draft = root_.path(record_file) + ".new";
    prealloc::write_all(prealloc::Descriptor::open(draft, O_WRONLY | O_CREAT | O_TRUNC, 0644).get(),
                        draft, record.dump());
    fs::rename(draft, root_.path(record_file));
}

void Cpusets::load_record() {
    const auto text = root_.text(record_file);
    if (!text) {
        return;
    }
    try {
        const auto record = nlohmann::json::parse(*text);
        record.at("enabled_in").get_to(enabled_in_);
        for (const auto& pin : record.at("pins")) {
            pins_[pin.at(0)] = {listed(pin.at(1).get<std::string>()),
                                listed(pin.at(2).get<std::string>())};
        }
        for (const auto& [cgroup, change] : record.at("cgroups").items()) {
            changes_[cgroup] = {change.at("original"), change.at("previous"), change.at("written")};
        }
    } catch (const nlohmann::json::exception&) {
        throw prealloc::Error("cannot read " + root_.path(record_file) +
                              "; check the cgroups' cpuset.cpus by hand, then remove it");
    }
}

} // namespace govern
