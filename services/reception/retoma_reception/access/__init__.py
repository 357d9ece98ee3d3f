"""Access control: devices, people, their templates, and the pendencies that these lead to."""

from fastapi import APIRouter

from retoma.outbox import Outbox
from retoma.service import Service
from retoma_reception.access import devices, gateways, pendencies, people
from retoma_reception.access.moves import ask_again_after_moves
from retoma_reception.access.pendencies import pendency_counts

__all__ = ["ask_again_after_moves", "pendency_counts", "router"]


def router(service: Service) -> APIRouter:
    routes, outbox = APIRouter(), Outbox(service, "pendencies")
    for part in (devices, people, pendencies):
        routes.include_router(part.router(service.db, outbox))
    routes.include_router(gateways.router(service.db))
    return routes
