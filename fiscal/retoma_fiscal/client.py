"""Signs and makes one SOAP call. Only the processor loads this module and the libraries behind it."""

from retoma_fiscal import endpoints, messages, replies, signing
from retoma_fiscal.certificates import Credential, Keyring
from retoma_fiscal.endpoints import Route, Service
from retoma_fiscal.https import Https, NoAnswer, Refused, Unreachable
from retoma_fiscal.settings import Settings
from retoma_fiscal.verdicts import Answer, Meaning, Verdict


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.keyring = Keyring(settings)
        self._https = Https(settings.timeout)

    async def post(self, service: Service, route: Route, payload: str, credential: Credential) -> Answer:
        url = endpoints.url(self._settings, route, service)
        where = f"SEFAZ {route.authority} ({service.name})"
        content_type, request = messages.request(service, payload)
        try:
            status, body = await self._https.request(
                "POST", url, credential, where, request, {"Content-Type": content_type}
            )
        except Unreachable as error:
            return Verdict(Meaning.UNREACHABLE, str(error))
        except Refused as error:
            return Verdict(Meaning.BARRED, str(error))
        except NoAnswer as error:
            return Verdict(Meaning.SILENT, str(error))
        try:
            return replies.read(body, service.reply)
        except replies.Unreadable as error:
            return Verdict(Meaning.SILENT, f"{where} answered HTTP {status}, and {error}.")

    @staticmethod
    def sign(xml: str, credential: Credential) -> tuple[str, str]:
        return signing.sign(xml, credential)
