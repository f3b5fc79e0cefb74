#include "ctl/doctor/checks.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/processes.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace doctor {

Findings check_page_sizes(const CheckContext& /*context*/) {
    return {};
}

} // namespace doctor
