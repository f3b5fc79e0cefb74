// The input is a request or a reply of the service's socket, or layouts.json.
#include "warm/protocol.hpp"

#include "fuzz.hpp"
#include "prealloc/system/error.hpp"

namespace {

template <typename Decode>
void check_message(std::string_view input, const Decode& decode) {
    std::string line;
    try {
        line = warm::encode(decode(input));
    } catch (const prealloc::Error&) {
        return;
    }
    require(line.find('\n') == std::string::npos, "a message is one line");
    require(warm::encode(decode(line)) == line, "what was read can be sent and read again");
}

} // namespace

void fuzz(std::string_view input) {
    check_message(input, warm::decode_request);
    check_message(input, warm::decode_reply);
    check_message(input, warm::decode_layouts);

    const std::string name(input.substr(0, 64));
    warm::Request request;
    request.order.guest = name;
    require(warm::decode_request(warm::encode(request)).order.guest == name &&
                warm::decode_layouts(warm::encode(warm::Layouts{{name, {}}})).contains(name),
            "any bytes arrive as the name that they were");
}
