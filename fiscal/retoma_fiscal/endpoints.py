"""Which authority takes an invoice, and at what address."""

from dataclasses import dataclass

from retoma_fiscal import access_key
from retoma_fiscal.settings import Environment, Settings


@dataclass(frozen=True)
class Service:
    name: str
    method: str
    reply: str
    # Its name in nfelib's table.
    endpoint: str


AUTHORIZATION = Service("NFeAutorizacao4", "nfeAutorizacaoLote", "retEnviNFe", "NFEAUTORIZACAO")
QUERY = Service("NFeConsultaProtocolo4", "nfeConsultaNF", "retConsSitNFe", "NFECONSULTAPROTOCOLO")

# By cUF. Every other state uses SVRS.
_HOME = {
    "13": "AM",
    "21": "SVAN",
    "26": "PE",
    "29": "BA",
    "31": "MG",
    "35": "SP",
    "41": "PR",
    "43": "RS",
    "50": "MS",
    "51": "MT",
    "52": "GO",
}
# By tpEmis. The home authority refuses an invoice that was written for one of these.
_CONTINGENCY = {"6": "SVC-AN", "7": "SVC-RS"}


def authority_of(key: str) -> str:
    parts = access_key.split(key)
    return _CONTINGENCY.get(parts["ide/tpEmis"]) or _HOME.get(parts["ide/cUF"], "SVRS")


def url(settings: Settings, authority: str, environment: Environment, service: Service) -> str:
    if settings.sefaz_url:
        return f"{settings.sefaz_url.rstrip('/')}/{service.name}"
    if override := settings.endpoints.get(f"{authority}/{environment}/{service.name}"):
        return override
    # Importing nfelib takes a while, and services import this module as they start.
    from nfelib.nfe.client.v4_0.servers import Endpoint, servers

    table = servers[authority]["prod_endpoints" if environment == "production" else "dev_endpoints"]
    # A few entries give the address of the service's description.
    return str(table[Endpoint[service.endpoint]]).removesuffix("?wsdl")
