"""The control port: health, failure orders and the ledger, over plain HTTP."""

from aiohttp import web
from pydantic import ValidationError

from retoma_simulators.sefaz.failures import Failure
from retoma_simulators.sefaz.ledger import Ledger


def application(ledger: Ledger, orders: list[Failure]) -> web.Application:
    routes = web.RouteTableDef()

    @routes.get("/healthz")
    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    @routes.get("/failures")
    async def list_orders(request: web.Request) -> web.Response:
        return web.json_response([order.model_dump() for order in orders])

    @routes.post("/failures")
    async def add_order(request: web.Request) -> web.Response:
        try:
            orders.append(Failure.model_validate_json(await request.read()))
        except ValidationError as error:
            return web.json_response(text=error.json(include_url=False, include_input=False), status=422)
        return web.Response(status=204)

    @routes.delete("/failures")
    async def clear_orders(request: web.Request) -> web.Response:
        orders.clear()
        return web.Response(status=204)

    @routes.get("/ledger")
    async def whole_ledger(request: web.Request) -> web.Response:
        return web.json_response(ledger.entries())

    @routes.get("/ledger/{key}")
    async def ledger_entry(request: web.Request) -> web.Response:
        key = request.match_info["key"]
        return web.json_response(ledger.entries(key)[key])

    app = web.Application()
    app.add_routes(routes)
    return app
