#pragma once

#include "ctl/govern/task_pins.hpp"
#include "prealloc/system/descriptor.hpp"

#include <set>

namespace govern {

/// The cgroup v2 cpusets that the governor narrows, and the record that lets it undo that.
///
/// The record is written before any change and lies in /run, which ends with the cgroups at a
/// reboot.
class Cpusets {
public:
    /// Unless `dry_run`, takes the governor's lock and restores what an earlier one left.
    Cpusets(prealloc::Sysroot root, std::vector<std::string> cgroups, bool dry_run);

    /// The online CPUs that the cgroups could use if nothing were withheld.
    [[nodiscard]] IdSet usable(const IdSet& online);
    /// Sets of CPUs of which one must stay, or a cgroup or a pinned task would be left with none.
    [[nodiscard]] std::vector<IdSet> masks_to_serve(const IdSet& online);
    /// With no CPU, puts every file back as it was.
    void withhold(const IdSet& cpus, const IdSet& online);

    /// How many cgroups an earlier governor had left narrowed.
    [[nodiscard]] std::size_t recovered() const { return recovered_; }

private:
    struct Change {
        std::string original; ///< empty where the cgroup inherited its CPUs
        std::string previous; ///< still there if we died before the write
        std::string written;
    };

    [[nodiscard]] std::optional<std::string> setting(const std::string& cgroup) const;
    [[nodiscard]] IdSet own_cpus(const std::string& cgroup, const IdSet& online);
    void narrow(const std::string& cgroup, const std::string& wanted);
    void enable_cpuset(const std::string& cgroup);
    void disable_cpuset_if_unused(const std::string& above,
                                  const std::set<std::string>& as_found) const;
    void restore();
    void put_back(const std::string& cgroup, const std::string& original) const;
    void save_record() const;
    void load_record();

    prealloc::Sysroot root_;
    std::vector<std::string> cgroups_;
    bool dry_run_;
    prealloc::Descriptor lock_;
    std::map<std::string, Change> changes_;
    std::vector<std::string> enabled_in_; ///< cgroups in which we switched the cpuset controller on
    TaskPins pins_;
    std::size_t recovered_ = 0;
};

} // namespace govern
