"""A private Mosquitto, from the system's binaries."""

from retoma_cli.local.child import Child, Command
from retoma_cli.local.folder import DataFolder, write_private
from retoma_cli.local.ports import LOOPBACK, is_listening
from retoma_cli.local.system import Account, find_program

# Paths are relative to its working folder, which it reaches whatever the folders above allow.
CONFIGURATION = """\
listener {port} {host}
allow_anonymous false
password_file passwords
set_tcp_nodelay true
persistence true
persistence_location ./
autosave_interval 30
# Past this many for one client, it drops messages and tells nobody.
max_queued_messages 100000
"""


class Mosquitto(Child):
    def __init__(self, folder: DataFolder) -> None:
        self.port = folder.port("mosquitto")
        password = folder.secret("mosquitto")
        self.url = f"mqtt://retoma:{password}@{LOOPBACK}:{self.port}"
        home, log, account = folder.path / "mosquitto", folder.log("mosquitto"), Account("mosquitto")
        command = [str(find_program("mosquitto", "mosquitto")), "-c", "mosquitto.conf"]
        super().__init__("Mosquitto", command, log, cwd=home, **account.popen_options)

        home.mkdir(mode=0o700, exist_ok=True)
        write_private(home / "mosquitto.conf", CONFIGURATION.format(port=self.port, host=LOOPBACK))
        write_private(home / "passwords", f"retoma:{password}\n")
        hash_in_place: Command = [find_program("mosquitto_passwd", "mosquitto"), "-U", home / "passwords"]
        Child("mosquitto_passwd", hash_in_place, log).run()
        for path in (home, home / "mosquitto.conf", home / "passwords"):
            account.give(path)

    def is_ready(self) -> bool:
        return self.running and is_listening(self.port)
