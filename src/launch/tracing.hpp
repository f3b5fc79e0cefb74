#pragma once

#include "launch/hold.hpp"
#include "plan/facts.hpp"
#include "prealloc/error.hpp"

// Whether QEMU can be held and its memory touched. All of it is known before `exec`.
namespace launch {

/// Why `program` must not be traced; empty if it may be.
[[nodiscard]] std::string why_unsafe_to_trace(const std::string& program);

/// Yama's `ptrace_scope`; 0 on a kernel without it.
[[nodiscard]] std::uint64_t ptrace_scope();

/// Enters what stands in the way, as far as can be told without trying. `program` may be empty.
void read_tracing_limits(const std::string& program, const qemu::Guest& guest,
                         const plan::Settings& settings, plan::Restrictions& restrictions);

/// Has a child try on this process all that a fill in place needs. Returns why that failed.
[[nodiscard]] std::string try_tracing();

/// The companion's attaching to the launcher. Make it before the fork.
class Handshake {
public:
    Handshake();

    /// In the companion, which must keep this descriptor.
    [[nodiscard]] int companions_end() const { return companions_end_.get(); }
    /// Nothing if that has failed.
    [[nodiscard]] std::optional<Hold> attach(bool daemonizes, bool fails_closed) const;
    /// True if the launcher has asked to be let go.
    [[nodiscard]] bool is_dismissed() const;
    void hang_up() { companions_end_.reset(); }

    /// In the launcher: returns its end once it is traced, or throws.
    [[nodiscard]] prealloc::Descriptor submit();

private:
    pid_t launcher_;
    prealloc::Descriptor launchers_end_;
    prealloc::Descriptor companions_end_;
};

/// Returns when the companion at the other end of what `Handshake::submit` gave has let go.
void dismiss_tracer(int socket);

} // namespace launch
