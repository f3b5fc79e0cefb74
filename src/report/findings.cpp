#include "report/findings.hpp"

#include "report/json.hpp"
#include "report/output.hpp"

namespace report {
namespace {

std::string level_name(doctor::Level level) {
    return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

} // namespace

std::string findings_json(const doctor::Findings& findings) {
    Json list = Json::array();
    for (const auto& finding : findings) {
        list.push_back({{"check", finding.check},
                        {"level", level_name(finding.level)},
                        {"message", finding.message},
                        {"remedy", finding.remedy}});
    }
    return json_text({{"format", json_format}, {"findings", list}});
}

std::string findings_text(const doctor::Findings& findings) {
    std::vector<Row> rows;
    for (const auto& finding : findings) {
        rows.push_back({level_name(finding.level), finding.check, finding.message});
        if (!finding.remedy.empty()) {
            rows.push_back({"", "", "$ " + finding.remedy});
        }
    }
    return format_table(rows);
}

} // namespace report
