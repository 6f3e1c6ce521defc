"""A real control plane: etcd, the API server, and the controllers for StatefulSets and disruption budgets."""

import json
import secrets
import ssl
import subprocess
import time
import urllib.error
import urllib.request

SERVER = "https://127.0.0.1:6443"
NAMESPACE = "/api/v1/namespaces/default"
CONTROLLERS = "statefulset-controller,disruption-controller,serviceaccount-controller"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def until(what, condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"not in time: {what}"
        time.sleep(0.1)
    return outcome


def fetch(request):
    """The status and the body, or 0 and the cause. Like a kubelet, it does not check certificates."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    try:
        with urllib.request.build_opener(*handlers).open(request, timeout=3) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()
    except OSError as cause:
        return 0, str(cause).encode()


class ControlPlane:
    def __init__(self, directory):
        self.directory = directory
        self.token = secrets.token_hex(16)
        self.config = directory / "kubeconfig"
        self.children = []

    def spawn(self, *command):
        log = open(self.directory / f"{command[0]}.log", "w")
        self.children.append(subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log))

    def start(self):
        (self.directory / "tokens").write_text(f"{self.token},admin,1,system:masters\n")
        run("openssl", "genrsa", "-out", self.directory / "accounts.key", "2048")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))
        self.config.chmod(0o600)
        self.spawn("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=10.99.0.1",
            "--service-cluster-ip-range=10.98.0.0/24",
            "--cert-dir=certificates",
            "--token-auth-file=tokens",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        until("the API server", lambda: self.call("GET", "/readyz")[0] == 200 == self.call("GET", NAMESPACE)[0])
        options = f"--kubeconfig={self.config}", f"--controllers={CONTROLLERS}", "--leader-elect=false", "--secure-port=0"
        self.spawn("kube-controller-manager", *options)

    def stop(self):
        for child in self.children:
            child.kill()
            child.wait()

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        return fetch(urllib.request.Request(SERVER + path, data, headers, method=method))

    def get(self, path):
        status, body = self.call("GET", NAMESPACE + path)
        assert status == 200, body
        return json.loads(body)
