#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace output {

inline constexpr int status_refused = 125;
inline constexpr int status_cannot_run = 126;
inline constexpr int status_not_found = 127;

/// QEMU will not be started. The message is the last line that the operator sees.
class Refusal : public std::runtime_error {
public:
    explicit Refusal(const std::string& message, int status = status_refused)
        : std::runtime_error(message), status_(status) {}
    [[nodiscard]] int status() const { return status_; }

private:
    int status_;
};

/// What `work` returns; or, once its error is printed, the status for that.
[[nodiscard]] int exit_status_of(const std::function<int()>& work);

} // namespace output
