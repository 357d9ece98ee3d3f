"""The enveloped XML signature that the NF-e schema fixes: RSA-SHA1 over inclusive C14N."""

from signxml.algorithms import CanonicalizationMethod, DigestAlgorithm, SignatureMethod
from signxml.signer import XMLSigner

from retoma_fiscal import markup
from retoma_fiscal.certificates import Credential


class _Signer(XMLSigner):
    def check_deprecated_methods(self) -> None:
        """SEFAZ accepts nothing but SHA-1."""


def sign(xml: str, credential: Credential, *, sha256: bool = False) -> tuple[str, str]:
    """Signs the root's first child by its Id. Returns the signed document and the digest.

    `sha256` is for the national NFS-e: RSA-SHA256 over exclusive C14N.
    """
    signer = _Signer(
        signature_algorithm=SignatureMethod.RSA_SHA256 if sha256 else SignatureMethod.RSA_SHA1,
        digest_algorithm=DigestAlgorithm.SHA256 if sha256 else DigestAlgorithm.SHA1,
        c14n_algorithm=CanonicalizationMethod.EXCLUSIVE_XML_CANONICALIZATION_1_0
        if sha256
        else CanonicalizationMethod.CANONICAL_XML_1_0,
    )
    # SEFAZ refuses the usual "ds:" prefix.
    signer.namespaces = {None: markup.DSIG}  # type: ignore[dict-item]
    root = markup.parse(xml.encode())
    signed = signer.sign(
        root, key=credential.key, cert=[credential.certificate], reference_uri=f"#{root[0].attrib['Id']}"
    )
    certificate = markup.find(signed, "Signature/KeyInfo/X509Data/X509Certificate")
    assert certificate is not None
    # signxml keeps the line breaks of PEM, and SEFAZ refuses editing characters.
    certificate.text = "".join((certificate.text or "").split())
    return markup.serialize(signed), markup.text(signed, "Signature/SignedInfo/Reference/DigestValue")
