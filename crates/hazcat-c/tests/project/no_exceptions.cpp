// A program that is built without exceptions gets error codes, and ends if it asks for none.

#include "check.hpp"
#include "messages.hpp"

int main(int count, char **) { // NOLINT(bugprone-exception-escape): it is built without them.
    std::error_code error;
    const hazcat::Node bad("two words", {}, &error);
    CHECK(error == hazcat::ErrorKind::Name);
    const hazcat::Node node("plain", {}, &error);
    Pair<acme::Track> tracks(node, "/track");
    tracks.output.send({"pallet", true, {}, {}}, &error);
    CHECK(!error && take(tracks.input).read(&error).label == "pallet" && !error);
    CHECK(!bad.subscriber<int>("/x", {}, &error).try_recv(&error));
    CHECK(error == hazcat::ErrorKind::Empty);
    if (count > 1) {
        bad.now();
    }
}
