#pragma once

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/id_set.hpp"

#include <chrono>

namespace prealloc {

inline constexpr const char* register_file = "/sys/devices/system/cpu/online";

/// The host-wide register of CPUs that are dedicated to a guest.
///
/// A claim on CPU n is a read lock on byte n of /sys/devices/system/cpu/online. It belongs to the
/// open file, so it survives `exec` and `fork`, and ends when the last holder does, however that
/// happens. Any user can take and see one.
class CpuClaims {
public:
    /// Lets one launch at a time look and claim, so that no two count on the same CPUs or RAM.
    class Lock {
    public:
        /// With null, it does nothing. Any user can sit on it, so it gives up after `patience`.
        explicit Lock(const CpuClaims* claims,
                      std::chrono::milliseconds patience = std::chrono::seconds(5));
        Lock(const Lock&) = delete;
        Lock& operator=(const Lock&) = delete;
        ~Lock();

    private:
        int fd_;
    };

    CpuClaims();
    explicit CpuClaims(Descriptor file) : file_(std::move(file)) {}

    /// The claims that this process has had since before its `exec`, if any.
    [[nodiscard]] static std::optional<CpuClaims> inherited();

    /// The CPUs claimed through any other `CpuClaims`.
    [[nodiscard]] IdSet claimed_by_others() const;
    /// Makes `cpus` this object's claims. False, and nothing changes, if another has one of them,
    /// which cannot be if they were chosen under the same `Lock`.
    [[nodiscard]] bool try_claim(const IdSet& cpus);
    [[nodiscard]] const IdSet& claimed() const { return claimed_; }
    [[nodiscard]] int descriptor() const { return file_.get(); }

private:
    Descriptor file_;
    IdSet claimed_;
};

/// Every claimed CPU; none if the register cannot be read.
[[nodiscard]] IdSet claimed_cpus();

} // namespace prealloc
