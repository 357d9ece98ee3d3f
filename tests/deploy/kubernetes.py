"""deploy/kubernetes, as kustomize renders it and as a kubelet would start it."""

import shutil
import subprocess
from typing import NamedTuple

import yaml

from tests.harness import ROOT, program

FOLDER = ROOT / "deploy/kubernetes"


class Pod(NamedTuple):
    command: list
    env: dict
    port: int | None
    probes: dict


def render(folder, settings, components=()):
    """A copy of the example, edited as a user would."""
    tool = program("kubectl", "kustomize")
    example = shutil.copytree(FOLDER, folder / "kubernetes") / "example"
    overlay = yaml.safe_load((example / "kustomization.yaml").read_text())
    overlay["components"] = [f"../{name}" for name in components]
    overlay["configMapGenerator"][0]["literals"] = [f"{name}={value}" for name, value in settings.items()]
    (example / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    verb = "kustomize" if tool.endswith("kubectl") else "build"
    rendered = subprocess.run([tool, verb, example], capture_output=True, text=True)
    assert rendered.returncode == 0, rendered.stderr
    return list(yaml.safe_load_all(rendered.stdout))


def named(resources, *kinds):
    return {each["metadata"]["name"]: each for each in resources if each["kind"] in kinds}


def pods(resources, secrets):
    maps = {name: each["data"] for name, each in named(resources, "ConfigMap").items()}
    return {
        name: _pod(each["spec"]["template"]["spec"], maps, secrets)
        for name, each in named(resources, "Deployment", "Job").items()
    }


def _pod(spec, maps, secrets):
    (container,) = spec["containers"]
    env = {}
    for source in container["envFrom"]:
        ((kind, ref),) = source.items()
        known = {"configMapRef": maps, "secretRef": secrets}[kind]
        if ref["name"] in known or not ref.get("optional"):
            env |= known[ref["name"]]
    for variable in container["env"]:
        ref = variable["valueFrom"]["secretKeyRef"]
        if ref["key"] in secrets[ref["name"]] or not ref.get("optional"):
            env[variable["name"]] = secrets[ref["name"]][ref["key"]]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    probes = {name: probe["httpGet"] for name, probe in container.items() if name.endswith("Probe")}
    (port,) = {ports[probe["port"]] for probe in probes.values()} or {None}
    return Pod(container["args"], env, port, {name: probe["path"] for name, probe in probes.items()})
