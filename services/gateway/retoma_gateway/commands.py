"""Turns a command into a job for each of its terminals."""

from collections.abc import Mapping

import pybase64
import structlog
from pydantic import ValidationError

from retoma_gateway.driver import TerminalError
from retoma_gateway.versions import Versions
from retoma_gateway.worker import Job, Report, Worker
from retoma_schemas.base import now
from retoma_schemas.mqtt import Command

logger = structlog.get_logger()


def hand_out(payload: bytes, workers: Mapping[str, Worker], versions: Versions, report: Report) -> None:
    try:
        command = Command.model_validate_json(payload)
        template = pybase64.b64decode(command.data or "", validate=True)
        if command.action == "enroll" and not template:
            raise ValueError
    except ValueError as error:
        # Only the place: the text of an error may quote a name or a template.
        place = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ("data",)
        logger.warning("ignored a message that is not a command", at=".".join(map(str, place)))
        return
    person, kind = command.person, command.kind
    if (late := (now() - command.expires_at).total_seconds()) >= 0:
        logger.warning("ignored an expired command; is the clock right?", person=person.id, seconds=int(late))
        return
    admitted = versions.admit(person.id, kind, command.targets)
    if len(admitted) < len(command.targets):
        logger.info("ignored a version below one seen before", person=person.id)
    for target in admitted:
        job = Job(
            command.action, person.id, kind, target, command.expires_at, person.name or person.id, template
        )
        if worker := workers.get(target.device):
            worker.take(job)
        else:
            logger.warning("the configuration file has no such terminal", device=target.device)
            report(job, TerminalError("device_misconfigured", "The gateway's file has no such terminal."))
