"""The local servers behind TLS and passwords, as a cluster's own would be."""

import os
from urllib.parse import urlsplit

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from retoma_cli.local.ports import LOOPBACK
from retoma_cli.local.system import Account

USER, PASSWORD = "retoma", "p@ss w0rd/#=,ção"
PLAIN_PASSWORD = "plain-password-of-the-test"
# What docs/deploy.md asks for.
RIGHTS = {
    ResourceType.TOPIC: ["CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS"],
    ResourceType.GROUP: ["READ"],
}
# The plain listener stays, for the broker itself and for the tests' own clients.
KAFKA = """
listeners={listeners},CONTROLLER://{controller}
advertised.listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_SSL,MUTUAL:SSL
ssl.keystore.type=PEM
ssl.keystore.location=server.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
listener.name.mutual.ssl.client.auth=required
ssl.principal.mapping.rules=RULE:^.*CN=([a-z]+).*$/$1/,DEFAULT
sasl.enabled.mechanisms=SCRAM-SHA-512,SCRAM-SHA-256,PLAIN
listener.name.login.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
listener.name.login.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
listener.name.login.plain.sasl.jaas.config={security}.plain.PlainLoginModule required \
user_retoma="{password}";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
"""


def pem_of(leaf):
    """The key and the chain in one file. Kafka reads keys in PKCS #8 alone."""
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    encoded = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return encoded + b"".join(blob.bytes() for blob in leaf.cert_chain_pems)


def give(path, content, user):
    path.write_bytes(content)
    path.chmod(0o600)
    Account(user).give(path)


class Secured:
    def __init__(self, path):
        self.path, self.authority = path, trustme.CA()
        self.ca, self.other_ca = path / "ca.crt", path / "other-ca.crt"
        self.authority.cert_pem.write_to_path(self.ca)
        trustme.CA().cert_pem.write_to_path(self.other_ca)
        self._server = pem_of(self.authority.issue_cert(LOOPBACK))

    def prepare(self, servers, folder):
        """Before the servers start."""
        self.servers = servers
        self.login_port, self.database_password = folder.port("login"), folder.secret("postgres")
        self.login, self.mutual = f"{LOOPBACK}:{self.login_port}", f"{LOOPBACK}:{folder.port('mutual')}"
        properties = servers.kafka.properties
        properties.with_name("server.pem").write_bytes(self._server)
        properties.with_name("ca.pem").write_bytes(self.ca.read_bytes())
        with properties.open("a") as file:
            file.write(
                KAFKA.format(
                    listeners=f"PLAINTEXT://{servers.kafka.address},LOGIN://{self.login},MUTUAL://{self.mutual}",
                    controller=f"{LOOPBACK}:{folder.port('kafka-1-controller')}",
                    security="org.apache.kafka.common.security",
                    password=PLAIN_PASSWORD,
                )
            )

        home, port = folder.path / "mosquitto", folder.port("mqtts")
        give(home / "server.pem", self._server, "mosquitto")
        with (home / "mosquitto.conf").open("a") as file:
            file.write(f"listener {port} {LOOPBACK}\ncertfile server.pem\nkeyfile server.pem\n")
        self.mqtt_url = f"mqtts://{urlsplit(servers.mosquitto.url).netloc.rpartition(':')[0]}:{port}"

        servers.postgres.initialise()
        data = folder.path / "postgres/data"
        for name in ("server.crt", "server.key"):
            give(data / name, self._server, "postgres")
        with (data / "postgresql.conf").open("a") as file:
            file.write("ssl = on\n")

    def open_accounts(self):
        admin = AdminClient({"bootstrap.servers": self.servers.kafka.address})
        # Kafka takes one change for a user in each request.
        for mechanism in (ScramMechanism.SCRAM_SHA_512, ScramMechanism.SCRAM_SHA_256):
            change = UserScramCredentialUpsertion(
                USER, ScramCredentialInfo(mechanism, 4096), PASSWORD.encode(), os.urandom(16)
            )
            admin.alter_user_scram_credentials([change])[USER].result(60)
        self.grant(RIGHTS, "test_", ResourcePatternType.PREFIXED)

    def grant(self, operations_on, name, pattern):
        admin = AdminClient({"bootstrap.servers": self.servers.kafka.address})
        rights = [
            AclBinding(
                kind,
                name,
                pattern,
                f"User:{USER}",
                "*",
                AclOperation[operation],
                AclPermissionType.ALLOW,
            )
            for kind, operations in operations_on.items()
            for operation in operations
        ]
        for created in admin.create_acls(rights).values():
            created.result(60)

    def database_url(self, deployment):
        """With no word on TLS."""
        return self.servers.postgres.url(deployment.prefix).partition("?")[0]

    def settings(self, deployment):
        tls = f"sslmode=verify-full&sslrootcert={self.ca}"
        return {
            "RETOMA_KAFKA": self.login,
            "RETOMA_KAFKA_CA": str(self.ca),
            "RETOMA_KAFKA_USERNAME": USER,
            "RETOMA_KAFKA_PASSWORD": PASSWORD,
            "RETOMA_DATABASE_URL": f"{self.database_url(deployment)}?{tls}",
        }
