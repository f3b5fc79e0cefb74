#pragma once

#include <libxml/tree.h>

#include <memory>
#include <string>
#include <vector>

namespace libvirt {

/// An XML document, asked and changed through XPath.
class Xml {
public:
    /// Throws `prealloc::Error`, with the line of the fault.
    explicit Xml(const std::string& text);

    /// `path` starts at `from`, or else at the root element.
    [[nodiscard]] std::vector<xmlNode*> all(const std::string& path, xmlNode* from = nullptr) const;
    [[nodiscard]] bool has(const std::string& path) const { return !all(path).empty(); }
    /// The text of the first match; empty if there is none.
    [[nodiscard]] std::string text(const std::string& path, xmlNode* from = nullptr) const;

    void set_text(const std::string& path, const std::string& text);
    /// No match may lie inside another.
    void remove(const std::string& path);

    [[nodiscard]] std::string to_string() const;

private:
    std::unique_ptr<xmlDoc, void (*)(xmlDoc*)> document_;
};

} // namespace libvirt
