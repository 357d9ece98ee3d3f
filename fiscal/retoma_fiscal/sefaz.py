"""An issuer's dealings with SEFAZ about one invoice."""

from retoma_fiscal import endpoints, messages, signing, verdicts
from retoma_fiscal.certificates import Keyring
from retoma_fiscal.client import Client, NoAnswer, TooSlow, Unreachable
from retoma_fiscal.invoice import Invoice
from retoma_fiscal.messages import Signed
from retoma_fiscal.settings import Settings
from retoma_fiscal.verdicts import Meaning, Verdict


class Sefaz:
    def __init__(self, settings: Settings) -> None:
        self._keyring = Keyring(settings)
        self._client = Client(settings, self._keyring)

    def sign(self, invoice: Invoice) -> Signed:
        xml, digest = signing.sign(invoice.xml, self._keyring.credential(invoice.issuer))
        authority = endpoints.authority_of(invoice.key)
        return Signed(invoice.key, invoice.environment, invoice.issuer, authority, digest, xml)

    async def send(self, signed: Signed) -> Verdict:
        """Raises `Unreachable` if nothing was sent."""
        try:
            reply = await self._client.call(endpoints.AUTHORIZATION, signed, messages.lot(signed))
        except NoAnswer as error:
            return Verdict(Meaning.UNSETTLED, str(error))
        return verdicts.of_send(signed, reply)

    async def find_out(self, signed: Signed) -> Verdict:
        """Makes one query, and sends the invoice again if SEFAZ does not have it.

        Raises only while SEFAZ is down. A failed step comes back within seconds, which is too soon
        after a query that SEFAZ has counted towards its limit.
        """
        try:
            reply = await self._client.call(endpoints.QUERY, signed, messages.key_query(signed))
            verdict = verdicts.of_query(signed, reply)
        except TooSlow as error:
            return Verdict(Meaning.UNSETTLED, str(error))
        if verdict.meaning is not Meaning.NOT_RECEIVED:
            return verdict
        try:
            return await self.send(signed)
        except Unreachable as error:
            return Verdict(Meaning.UNSETTLED, str(error))
