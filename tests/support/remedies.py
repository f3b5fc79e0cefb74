"""The remedies that the sources can print. A test names the one that it runs, and gets it back
only if that is what was printed; tests/system/test_remedies.py looks for those that none names."""
import re

from harness import PROJECT

STRING = r'"(?:[^"\\]|\\.)*"'


def cases(source, enum):
    """What each case of the switch returns, as a list of strings."""
    text = (PROJECT / source).read_text()
    label = rf"case {enum}::(\w+):\s+"
    returned = rf"(?=(?:case {enum}::\w+:\s+)*return ((?:{STRING}|[^\";])*);)"
    found = re.findall(label + returned, text)
    assert len(found) == text.count(f"case {enum}::"), f"cannot read the switch in {source}"
    return {
        name: [
            "".join(piece[1:-1] for piece in re.findall(STRING, run)).replace('\\"', '"')
            for run in re.findall(rf"(?:{STRING}\s*)+", body)
        ]
        for name, body in found
    }


DOCTOR = {name: words[0] for name, words in cases("src/ctl/doctor/remedy.cpp", "Cure").items()}
# A notice's remedy is its second string, or follows a semicolon in its first.
NOTICES = {
    name: remedy
    for name, words in cases("src/plan/notice.cpp", "Kind").items()
    if (remedy := words[1] if len(words) > 1 else words[0].partition("; ")[2])
}


def pattern(template):
    return re.sub(r"\\\{\d+\\\}", "(.*)", re.escape(template))


def doctors(name, findings):
    """The command of the first finding that has this remedy."""
    commands = [finding["remedy"] for finding in findings]
    matching = [each for each in commands if re.fullmatch(pattern(DOCTOR[name]) + "( .*)?", each)]
    assert matching, findings
    return matching[0]


def launchers(name, said):
    """The values in this remedy, such as its command."""
    match = re.search(f"; {pattern(NOTICES[name])}$", said, re.M)
    assert match, said
    return match.groups()
