#include "ctl/doctor/report.hpp"

#include "output/json.hpp"
#include "output/text.hpp"

namespace doctor {
namespace {

std::string level_name(Level level) {
    return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

} // namespace

std::string findings_json(const Findings& findings) {
    output::Json list = output::Json::array();
    for (const auto& finding : findings) {
        list.push_back({{"check", finding.check},
                        {"level", level_name(finding.level)},
                        {"message", finding.message},
                        {"remedy", finding.remedy}});
    }
    return output::json_text({{"format", output::json_format}, {"findings", list}});
}

std::string findings_text(const Findings& findings) {
    std::vector<output::Row> rows;
    for (const auto& finding : findings) {
        rows.push_back({level_name(finding.level), finding.check, finding.message});
        if (!finding.remedy.empty()) {
            rows.push_back({"", "", "$ " + finding.remedy});
        }
    }
    return output::format_table(rows);
}

} // namespace doctor
