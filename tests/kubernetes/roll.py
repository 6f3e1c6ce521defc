"""Installs the chart, and rolls it under a checked load. Run it in network and mount namespaces of its own.

roll.py BINARY plain|secure|split
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from api import NAMESPACE, ControlPlane, run, until
from kubelet import Kubelet, make_network

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
DOMAIN = "minikafka-nodes.default.svc.cluster.local"
CONTROLLERS = "minikafka-ctl.default.svc.cluster.local"
BINARY, KIND = sys.argv[1:]


def secure(directory):
    """Returns the chart's values."""
    run(DEPLOY / "make-secrets.sh", directory / "secrets", f"DNS:*.{DOMAIN}")
    run("kubectl", "create", "secret", "generic", "secrets", f"--from-file={directory}/secrets/node")
    os.environ["MINIKAFKA_COMMAND_CONFIG"] = str(directory / "secrets/admin.properties")
    return ["--set=tls.secretName=secrets", "--set=passwords.secretName=secrets"]


def split(directory):
    """Returns the chart's values for separate controllers, two volumes, zones and client certificates."""
    run(DEPLOY / "make-secrets.sh", directory / "secrets", f"DNS:*.{DOMAIN},DNS:*.{CONTROLLERS},DNS:localhost")
    files = directory / "secrets/node"
    run("kubectl", "create", "secret", "generic", "secrets", f"--from-file={files}")
    client = directory / "client.properties"
    stores = f"ssl.truststore.location={files}/ca.pem\nssl.keystore.location={files}/node.pem"
    client.write_text(f"security.protocol=SSL\n{stores}\n")
    os.environ["MINIKAFKA_COMMAND_CONFIG"] = str(client)
    values = {
        "controllers": {"replicas": 3},
        "storage": {"volumes": 2},
        "rackFromZone": True,
        "tls": {"secretName": "secrets", "clientAuth": "required"},
        "external": {"domain": "outside.test"},
        "extraEnv": [
            {"name": "MINIKAFKA_AUTHORIZER_CLASS_NAME", "value": "StandardAuthorizer"},
            {"name": "MINIKAFKA_SUPER_USERS", "value": "User:CN=node,O=minikafka"},
        ],
        "extraVolumes": [{"name": "more", "secret": {"secretName": "secrets", "defaultMode": 288}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    }
    (directory / "split.json").write_text(json.dumps(values))
    return [f"--values={directory}/split.json"]


def check_split(values):
    deploy(*values)
    run("kubectl", "rollout", "status", "statefulset/minikafka-ctl", "--timeout=240s")
    assert [voter["id"] for voter in cli("quorum", "status")["voters"]] == [1000, 1001, 1002]
    cli("topic", "create", "spread", "-p", "6")
    assert "/data2/log" in run(BINARY, "disk", "list")
    assert "minikafka-2-out" in run("kubectl", "get", "services")
    status = subprocess.run([BINARY, "cluster", "status"], stdout=subprocess.PIPE, text=True, check=False)
    assert status.returncode == 0, status.stdout
    print(KIND, "is healthy")


def deploy(*values):
    run("helm", "upgrade", "--install", "minikafka", DEPLOY / "helm/minikafka", *values)
    run("kubectl", "rollout", "status", "statefulset/minikafka", "--timeout=240s")


def cli(*arguments):
    return json.loads(run(BINARY, *arguments, "--json"))


def evict(plane, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return plane.call("POST", f"{NAMESPACE}/pods/{name}/eviction", body)[0]


def roll(plane, kubelet, values):
    def pod_ids():
        return {pod["metadata"]["uid"] for pod in plane.get("/pods")["items"]}

    before = pod_ids()
    kubelet.most_down = 0
    deploy(*values, "--set-json", 'settings={"log.retention.ms": 9000000000}')
    assert not before & pod_ids(), "a pod was not replaced"
    assert evict(plane, "minikafka-0") == 201
    assert evict(plane, "minikafka-1") == 429, "the disruption budget let a second pod go"
    until("the evicted pod's return", lambda: len(kubelet.processes) == 2 * len(before) + 1)
    run("kubectl", "wait", "--for=condition=Ready", "pod", "--all", "--timeout=120s")
    assert kubelet.most_down == 1, f"{kubelet.most_down} pods were down at once"


def check_values(plane):
    def render(text):
        path = plane.directory / "values.yaml"
        path.write_text(text)
        command = ["helm", "template", DEPLOY / "helm/minikafka", "--values", path]
        rendered = subprocess.run(command, capture_output=True, text=True, check=False)
        return rendered.stdout + rendered.stderr

    rendered = render("enabled: true\nimage: {tag: 20261229}\nsettings: {log.retention.ms: 9223372036854775807}")
    assert '"minikafka:20261229"' in rendered and "log.retention.ms=9223372036854775807" in rendered, rendered
    for doubtful in ["image: {tag: 1.10}", "settings: {log.retention.ms: 9007199254740999}"]:
        assert "put it in quotes" in render(doubtful), doubtful
    assert "would let anybody in" in render("external: {domain: outside.test}")
    assert "in the clear" in render("external: {domain: outside.test}\npasswords: {secretName: secrets}")


def check(plane, kubelet):
    check_values(plane)
    run("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    if KIND == "split":
        return check_split(split(plane.directory))
    values = ["--set=replicas=4", *secure(plane.directory)] if KIND == "secure" else []
    run("helm", "lint", "--strict", DEPLOY / "helm/minikafka", *values)
    deploy(*values)
    assert [voter["id"] for voter in cli("quorum", "status")["voters"]] == [0, 1, 2]
    command = [BINARY, "verify", "--topic", "load", "--rate", "2000", "--duration", "20m", "--json"]
    load = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        until("the load's topic", lambda: cli("topic", "list"))
        roll(plane, kubelet, values)
    finally:
        load.terminate()
        verdict = load.communicate()[0].decode()
    assert load.returncode == 0, verdict
    status = cli("cluster", "status")
    assert status["healthy"] and not status["warnings"], status
    assert "9000000000" in run(BINARY, "topic", "describe", "load")
    print(KIND, verdict, end="")


with tempfile.TemporaryDirectory() as scratch:
    directory = Path(scratch)
    domains = {f"minikafka-{number}": DOMAIN for number in range(5)}
    make_network(directory, domains | {f"minikafka-ctl-{number}": CONTROLLERS for number in range(1000, 1003)})
    plane = ControlPlane(directory)
    kubelet = Kubelet(plane, BINARY)
    brokers = ",".join(f"minikafka-{number}.{DOMAIN}:9092" for number in range(3))
    os.environ.update(KUBECONFIG=str(plane.config), HOME=scratch, MINIKAFKA_BROKERS=brokers)
    try:
        plane.start()
        kubelet.start()
        check(plane, kubelet)
    except BaseException:
        for log in sorted(directory.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-12:], sep="\n", file=sys.stderr)
        raise
    finally:
        kubelet.stop()
        plane.stop()
