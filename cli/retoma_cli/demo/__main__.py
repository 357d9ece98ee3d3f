import sys
import tempfile
import time
from pathlib import Path

from retoma_cli.demo import doors, invoices
from retoma_cli.demo.stage import Untrue, stage

TIMERS = {"RETOMA_PENDENCY_INTERVAL": "1", "RETOMA_PENDENCY_MIN_AGE": "2", "RETOMA_PENDENCY_GC_INTERVAL": "2"}


def main() -> None:
    began = time.monotonic()
    print(
        "Starting Kafka, PostgreSQL, Mosquitto and the four services. SEFAZ and the terminals are simulated."
    )
    print(
        "Timers are shortened, in seconds:",
        *(f"{name}={value}" for name, value in TIMERS.items()),
        flush=True,
    )
    try:
        with (
            tempfile.TemporaryDirectory(prefix="retoma-demo-") as folder,
            stage(Path(folder), TIMERS) as playing,
        ):
            invoices.play(playing)
            doors.play(playing)
    except Untrue as untrue:
        sys.exit(f"  NOT TRUE  {untrue}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"\nEvery line was checked. All is stopped, after {time.monotonic() - began:.0f} s.")
    print("To keep it running and try your own: .venv/bin/retoma dev")


if __name__ == "__main__":
    main()
