from functools import partial

from fastapi import Depends, FastAPI

from retoma.apps import load_process_types
from retoma.errors import SetupError
from retoma.service import Service
from retoma.settings import load
from retoma.web import health_routes
from retoma_reception import access, actions, directory, files, overview, processes, steering, webhooks
from retoma_reception.console import Console
from retoma_reception.console.sessions import Sessions
from retoma_reception.endings import Endings
from retoma_reception.gate import Gate, lenient
from retoma_reception.intake import Intake
from retoma_reception.keys import Keyring
from retoma_reception.openapi import serve_openapi
from retoma_reception.problems import answer_with_problems
from retoma_reception.restore.check import Check
from retoma_reception.restore.documents import recover_documents
from retoma_reception.restore.doors import recover_doors
from retoma_reception.samples import Sampler
from retoma_reception.settings import ReceptionSettings
from retoma_reception.submit import Submit


async def serve(port: int) -> None:
    settings = load(ReceptionSettings)
    types = load_process_types(settings.app)
    if clashes := types.keys() & {"devices", "people", "processes", "submit"}:
        raise SetupError(
            f"RETOMA_APP: the API uses /v1/{min(clashes)}/, so no process type can have that name."
        )
    service = await Service.open(settings)
    # Intake goes on while Kafka is down, so a load balancer must go on sending it requests.
    service.links.remove(service.kafka)
    intake, endings = Intake(service, settings.max_backlog), Endings(service)

    app = FastAPI(title="Retoma", docs_url=None, redoc_url=None, openapi_url=None)
    app.router.routes += health_routes(service.waiting_for)
    recorded = Depends(actions.Recorder(service.db).around, scope="function")
    doors = Check(service, "pendencies", recover_doors)
    app.include_router(
        access.router(service), prefix="/v1", dependencies=[Depends(doors.hold_changes), recorded]
    )
    for router in (
        processes.router(service.db, types, endings),
        steering.router(service, endings),
        directory.router(service.db),
        overview.router(service.db, types),
        actions.router(service.db),
        *files.routers(service.db, types.values(), settings.app),
    ):
        app.include_router(router, prefix="/v1", dependencies=[recorded])
    serve_openapi(app, types)
    answer_with_problems(app)

    keyring = Keyring(service.db, settings.api_key.get_secret_value())
    gate = Gate(Submit(types, intake, endings, lenient(app)), keyring)
    sampler = Sampler(service, settings.sample_interval)
    await service.run(
        port,
        app=Console(service, gate, Sessions(service.db, keyring, settings.console_session)),
        background=[
            doors.run(),
            Check(service, "processes", partial(recover_documents, types)).run(),
            intake.commit(),
            intake.count_backlog(),
            access.ask_again_after_moves(service, settings.pendency_expiry),
            endings.listen(),
            endings.look_back(),
            sampler.read_tallies(),
            sampler.store(),
            *webhooks.jobs(service, types),
        ],
    )
