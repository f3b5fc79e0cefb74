#pragma once

#include "prealloc/descriptor.hpp"
#include "prealloc/id_set.hpp"

namespace prealloc {

inline constexpr const char* register_file = "/sys/devices/system/cpu/online";

/// The host-wide register of CPUs that are dedicated to a guest.
///
/// A claim on CPU n is a read lock on byte n of /sys/devices/system/cpu/online. It belongs to the
/// open file, so it survives `exec` and `fork`, and ends when the last holder does, however that
/// happens. Any user can take and see one.
class CpuClaims {
public:
    /// Lets one claimant at a time look and claim, so that no two choose the same CPUs.
    class Turn {
    public:
        /// With null, it does nothing.
        explicit Turn(const CpuClaims* claims);
        Turn(const Turn&) = delete;
        Turn& operator=(const Turn&) = delete;
        ~Turn();

    private:
        int fd_;
    };

    CpuClaims();
    explicit CpuClaims(Descriptor file) : file_(std::move(file)) {}

    /// The claims that this process has held since before its `exec`, if any.
    [[nodiscard]] static std::optional<CpuClaims> inherited();

    /// The CPUs claimed through any other `CpuClaims`.
    [[nodiscard]] IdSet held_by_others() const;
    /// Makes `cpus` this object's claims. False, and nothing changes, if another has one of them,
    /// which cannot be if they were chosen in the same `Turn`.
    [[nodiscard]] bool try_hold(const IdSet& cpus);
    [[nodiscard]] const IdSet& held() const { return held_; }
    [[nodiscard]] int descriptor() const { return file_.get(); }

private:
    Descriptor file_;
    IdSet held_;
};

/// Every claimed CPU; none if the register cannot be read.
[[nodiscard]] IdSet claimed_cpus();

} // namespace prealloc
