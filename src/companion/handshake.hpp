#pragma once

#include "companion/hold.hpp"

namespace companion {

/// How the companion attaches to the launcher. Make it before the fork.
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

} // namespace companion
