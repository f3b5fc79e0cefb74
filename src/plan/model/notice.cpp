#include "plan/model/notice.hpp"

namespace plan {

std::string counted(std::uint64_t count, std::string_view one, std::string_view many) {
    return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::vector<std::string> lines_of(const Notices& notices) {
    std::vector<std::string> lines;
    lines.reserve(notices.size());
    for (const Notice& notice : notices) {
        lines.push_back(notice.line());
    }
    return lines;
}

} // namespace plan
