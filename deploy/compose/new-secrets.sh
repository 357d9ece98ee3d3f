#!/bin/sh
# Writes .env beside this script, with a random value for each secret that compose.yaml needs.
set -eu
cd "$(dirname "$0")"
if [ -e .env ]; then
  echo "$PWD/.env is left as it is: the servers' data may depend on its passwords." >&2
  exit 0
fi
umask 077
# Hexadecimal, as the passwords go into URLs.
for name in RETOMA_API_KEY KAFKA_PASSWORD POSTGRES_PASSWORD MQTT_PASSWORD; do
  value=$(od -An -N24 -tx1 /dev/urandom)
  echo "$name=$value" | tr -d ' \n'
  echo
done >.env
echo "Wrote $PWD/.env" >&2
