import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS, DBOSConfig
from fastapi import FastAPI

from benchmarks.apps.work import Document, work

CONFIG: DBOSConfig = {
    "name": "benchmark",
    "application_version": "1",
    "executor_id": "benchmark",
    "system_database_url": os.environ["BENCHMARK_DATABASE_URL"],
    "sys_db_pool_size": 20,
    # On two cores, the default number of threads makes it markedly slower.
    "max_executor_threads": 2,
    "enable_otlp": False,
    "log_level": "WARNING",
}

recorded_work = DBOS.step()(work)


@DBOS.workflow()
async def async3(document: Document) -> Document:
    for step in range(1, 4):
        result = await recorded_work(document, step)
    return result


@asynccontextmanager
async def launched(_: FastAPI) -> AsyncIterator[None]:
    DBOS(config=CONFIG)
    DBOS.launch()
    yield


app = FastAPI(lifespan=launched)


@app.post("/async3", status_code=202)
async def submit(document: Document) -> None:
    await DBOS.start_workflow_async(async3, document)
