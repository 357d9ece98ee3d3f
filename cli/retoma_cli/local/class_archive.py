"""Has Java archive the classes that a broker loads, after which Kafka starts in half the time."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from retoma.errors import SetupError
from retoma_cli.local.folder import DataFolder
from retoma_cli.local.jars import kafka_jars
from retoma_cli.local.kafka import Kafka, archive_path


def prepare(jars: Iterable[Path]) -> None:
    archive = archive_path()
    # Java ignores an archive of jars that have been written since.
    if archive.exists() and archive.stat().st_mtime >= max(jar.stat().st_mtime for jar in jars):
        return
    print("Preparing Kafka's classes", file=sys.stderr, flush=True)
    with (
        tempfile.TemporaryDirectory(dir=archive.parent) as scratch,
        closing(DataFolder(Path(scratch))) as folder,
    ):
        loaded, draft = folder.path / "loaded", folder.path / "draft"
        broker = Kafka(folder, options=[f"-XX:DumpLoadedClassList={loaded}"])
        try:
            broker.start()
            broker.wait_ready()
            broker.warm()
        finally:
            broker.stop()
        dumper = Kafka(
            folder, options=[f"-XX:SharedClassListFile={loaded}", f"-XX:SharedArchiveFile={draft}"]
        )
        dumper.run_java("Java's class archiver", "-Xshare:dump")
        draft.replace(archive)


if __name__ == "__main__":
    try:
        jars = kafka_jars()
    except SetupError as error:
        sys.exit(str(error))
    try:
        prepare(jars)
    except (SetupError, OSError) as error:
        print(f"Kafka will start more slowly, with no archive of its classes: {error}", file=sys.stderr)
