#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace prealloc {

/// A failure, worded as action, object and reason. `code()` is the true errno, or 0.
class Error : public std::runtime_error {
public:
    explicit Error(const std::string& message, int code = 0)
        : std::runtime_error(message), code_(code) {}
    [[nodiscard]] int code() const noexcept { return code_; }

private:
    int code_;
};

/// The kernel had too few hugepages to give.
class OutOfPages : public Error {
public:
    using Error::Error;
};

/// A pool could not be grown, and is as it was.
class CannotGrow : public Error {
public:
    using Error::Error;
};

/// Throws "cannot `action` `object`: reason" for the current errno.
[[noreturn]] void throw_errno(std::string_view action, std::string_view object = {});

[[nodiscard]] std::string errno_text(int code);

} // namespace prealloc
