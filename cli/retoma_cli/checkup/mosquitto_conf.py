"""What only Mosquitto's configuration file tells."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from retoma_cli.checkup.findings import Finding, fail, ok, warn
from retoma_cli.checkup.mqtt import LARGEST_COMMAND

DEFAULTS = {
    "allow_anonymous": "false",
    "autosave_interval": "1800",
    "max_queued_bytes": "0",
    "max_queued_messages": "1000",
    "message_size_limit": "0",
    "persistence": "false",
    "set_tcp_nodelay": "false",
}
ACCESS_CONTROL = frozenset({"acl_file", "plugin", "global_plugin", "auth_plugin"})
# Far above any real one. It keeps a file named by mistake out of memory.
LARGEST_FILE = 2**20


def check(file: Path) -> list[Finding]:
    options = _options(file)
    for folder in [value for name, value in options if name == "include_dir"]:
        # As in Mosquitto, only the main file can include others.
        for included in sorted(path for path in (file.parent / folder).iterdir() if path.suffix == ".conf"):
            options += _options(included)
    # Each listener may have its own, and one that admits anyone is enough.
    anonymous = {"allow_anonymous": "true"} if ("allow_anonymous", "true") in options else {}
    return list(judge(DEFAULTS | dict(options) | anonymous)) or [ok(f"{file} has no unsafe setting.")]


def _options(file: Path) -> list[tuple[str, str]]:
    with file.open(encoding="utf-8", errors="replace") as source:
        lines = [line.split(None, 1) for line in source.read(LARGEST_FILE).splitlines()]
    return [(line[0], line[1].strip()) for line in lines if len(line) == 2 and not line[0].startswith("#")]


def judge(options: Mapping[str, str]) -> Iterator[Finding]:
    def number(name: str) -> int:
        return int(options[name] if options[name].isdecimal() else DEFAULTS[name])

    if options["allow_anonymous"] == "true":
        yield fail("A listener admits clients with no password.", "Set allow_anonymous false.")
    if not ACCESS_CONTROL & options.keys():
        yield fail(
            "With no acl_file, any gateway can read every photo and ack for any device.", "Set acl_file."
        )
    if options["persistence"] != "true":
        yield warn("A restart loses queued messages and who is online.", "Set persistence true.")
    elif not 0 < number("autosave_interval") <= 300:
        yield warn(
            "A crash loses all since the last save, which can be long ago.", "Set autosave_interval 30."
        )
    if number("max_queued_messages") <= int(DEFAULTS["max_queued_messages"]):
        yield warn(
            "Acks past max_queued_messages are dropped in silence while the pendency service is away."
            if number("max_queued_messages")
            else "max_queued_messages 0 should mean no limit, and several releases get it wrong.",
            "Set max_queued_messages 100000.",
        )
    if number("max_queued_bytes"):
        yield warn("Photos past max_queued_bytes are dropped in silence.", "Remove max_queued_bytes.")
    if 0 < number("message_size_limit") < LARGEST_COMMAND:
        yield warn("message_size_limit would refuse the largest template.", "Remove message_size_limit.")
    if options["set_tcp_nodelay"] != "true":
        yield warn("Each command and its ack take about 40 ms longer.", "Set set_tcp_nodelay true.")
