"""A real Kubernetes API server on loopback. It has no controllers and no kubelet."""

import json
import secrets
import socket
import subprocess

from programs import wait_until

# Enough to store RayJobs, for when KubeRay's own schema is not given.
OPEN_SCHEMA = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
ANY_RAY_JOB = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "rayjobs.ray.io"},
    "spec": {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayJob", "plural": "rayjobs"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": OPEN_SCHEMA},
            }
        ],
    },
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kubeconfig(current, **contexts):
    """Each keyword is a context's name, with its server and namespace."""
    config = {"apiVersion": "v1", "kind": "Config", "current-context": current}
    for name, (server, namespace) in contexts.items():
        for kind, entry in {
            "cluster": {"server": server.url, "insecure-skip-tls-verify": True},
            "user": {"token": server.token},
            "context": {"cluster": name, "user": name, "namespace": namespace},
        }.items():
            config.setdefault(kind + "s", []).append({"name": name, kind: entry})
    return json.dumps(config)


class ApiServer:
    def __init__(self, place):
        self._place, self._processes = place, []
        self.token = secrets.token_hex()
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        (place / "config").write_text(kubeconfig("it", it=(self, "default")))

    def __enter__(self):
        place, key = self._place, self._place / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
        (place / "tokens").write_text(f"{self.token},tester,1,system:masters\n")
        store = f"http://127.0.0.1:{free_port()}"
        self._start(
            "etcd",
            f"--data-dir={place / 'etcd'}",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--cert-dir={place}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            f"--token-auth-file={place / 'tokens'}",
        )
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, *words):
        with (self._place / f"{words[0]}.log").open("w") as log:
            self._processes.append(subprocess.Popen(words, stdout=log, stderr=log))

    def await_ready(self):
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", 180)

    def install_ray_jobs(self, schema_file):
        if schema_file:
            self.kubectl("apply", "--server-side", "-f", schema_file)
        else:
            self.kubectl("apply", "-f-", given=ANY_RAY_JOB)
        wait_until(
            lambda: "rayjobs" in self.kubectl("get", "--raw=/apis/ray.io/v1", check=False), 120
        )

    def kubectl(self, *words, given=None, check=True):
        line = ["kubectl", f"--kubeconfig={self._place / 'config'}", *words]
        done = subprocess.run(line, input=json.dumps(given), capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout
