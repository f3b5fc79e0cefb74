#include "service/server/domains.hpp"

#include "launch/child.hpp"
#include "launch/files_to_stage.hpp"
#include "launch/program.hpp"
#include "prealloc/text.hpp"
#include "qemu/shell_words.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace service {
namespace {

/// What `virsh` prints; empty if it fails. One runs at a time.
Task<std::string> ask_virsh(qemu::Argv words) {
    static std::weak_ptr<const void> running;
    co_await Until([] { return running.expired(); });
    const auto turn = std::make_shared<char>();
    running = turn;
    words.insert(words.begin(), {"virsh", "--quiet", "--connect", "qemu:///system"});
    co_return co_await on_worker(
        [&] { return launch::output_of(words, std::chrono::seconds(60)).value_or(""); });
}

} // namespace

Task<std::set<std::string>> domain_names() {
    auto asking = ask_virsh({"list", "--all", "--name"});
    const std::string names = co_await asking;
    const auto lines = prealloc::split(names, "\n");
    co_return std::set<std::string>(lines.begin(), lines.end());
}

Task<qemu::Argv> domain_command_line(std::string domain) {
    auto asking = ask_virsh({"domxml-to-native", "qemu-argv", "--domain", domain});
    const std::string line = co_await asking;
    qemu::Argv words = qemu::shell_words(line);
    // The environment's assignments come first.
    words.erase(words.begin(),
                std::find_if(words.begin(), words.end(),
                             [](const std::string& word) { return word.starts_with('/'); }));
    co_return words;
}

Emulator kind_of_emulator(const std::string& path) {
    if (launch::is_launcher(path)) {
        return Emulator::launcher;
    }
    const prealloc::Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    std::string start(4, '\0');
    // One that the service may not read gets the benefit of the doubt too.
    const bool is_binary = ::read(file.get(), start.data(), start.size()) > 0 && start == "\177ELF";
    return is_binary ? Emulator::other : Emulator::script;
}

std::vector<prealloc::FillJob> layout_of(const qemu::Argv& line, const std::string& guest,
                                         const plan::Settings& settings,
                                         std::vector<StockEntry> stock) {
    try {
        return launch::files_to_stage(line, settings, stock);
    } catch (const prealloc::Error&) { // if it only does not fit, count every page as its own
        stock.clear();
    }
    for (const auto& [page_size, pool] : prealloc::read_pools({})) {
        for (const auto& [node, pages] : pool.nodes) {
            stock.push_back({guest, 0, page_size, {{node, pages.total - pages.free}}, "", false});
        }
    }
    return launch::files_to_stage(line, settings, stock);
}

} // namespace service
