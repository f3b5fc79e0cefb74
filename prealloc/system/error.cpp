#include "prealloc/system/error.hpp"

#include <cerrno>
#include <system_error>

#include <fmt/core.h>
#include <fmt/format.h>

namespace prealloc {

void throw_errno(std::string_view action, std::string_view object) {
    const int code = errno;
    throw Error(fmt::format("cannot {}{}{}: {}", action, object.empty() ? "" : " ", object,
                            errno_text(code)),
                code);
}

std::string errno_text(int code) {
    return std::generic_category().message(code);
}

} // namespace prealloc
