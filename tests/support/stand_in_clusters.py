"""Two API servers as a launch sees them, with stand-ins for their controllers and kubelets."""

import base64
import json
import os
import shutil
import subprocess
import uuid

from api_server import kubeconfig
from manifests import (
    job_of,
    one,
    region_of,
)
from programs import FARSYNC, ROOT, farsync, wait_until

KINDS = "rayjobs,jobs,services,configmaps,secrets,persistentvolumeclaims,pods"


class Clusters:
    """A new namespace in each, and a user whose current context is a."""

    def __init__(self, servers, place):
        self.servers, self.place, self.namespace = servers, place, f"test-{uuid.uuid4().hex[:8]}"
        self.file, self.directory, self.node = place / "run.toml", place / "launch", place / "node"
        self.node.mkdir()
        for name in servers:
            self.kubectl(name, "create", "namespace", self.namespace)
            self.kubectl(name, "create", "serviceaccount", "default")
        self.configure("a")
        stand_in = ROOT / "tests/clusters/kubelet"
        self.env = {
            "KUBECONFIG": str(place / "config"),
            "PATH": f"{stand_in}:{FARSYNC.parent}:{os.environ['PATH']}",
            "REAL_KUBECTL": shutil.which("kubectl"),
            "NODE": str(self.node),
        }

    def configure(self, current, **servers):
        contexts = {name: (each, self.namespace) for name, each in (self.servers | servers).items()}
        (self.place / "config").write_text(kubeconfig(current, **contexts))

    def kubectl(self, cluster, *words, **options):
        return self.servers[cluster].kubectl(f"--namespace={self.namespace}", *words, **options)

    def launch(self, *options, command=("train",), status=0):
        words = self.file, "--on=kubernetes", "--image=example/gpt:1", "--dir", self.directory
        return farsync("launch", *words, *options, "--", *command, env=self.env, status=status)

    def ask(self, command, *arguments, status=0):
        return farsync(command, self.directory, *arguments, env=self.env, status=status)

    def objects(self, cluster):
        """With no controller to let it go, a deleted claim would stay."""
        items = json.loads(self.kubectl(cluster, "get", KINDS, "--output=json"))["items"]
        return [item for item in items if "deletionTimestamp" not in item["metadata"]]

    def kinds(self, cluster, region=None):
        return sorted(item["kind"] for item in self.objects(cluster) if region_of(item) == region)

    def field(self, name):
        """Of every object, by its kind and region."""
        items = [item for cluster in self.servers for item in self.objects(cluster)]
        return {(item["kind"], region_of(item)): item["metadata"][name] for item in items}

    def set_status(self, cluster, item, **status):
        name, change = f"{item['kind']}/{item['metadata']['name']}", json.dumps({"status": status})
        self.kubectl(cluster, "patch", name, "--subresource=status", "--type=merge", "-p", change)

    def make_pod(self, cluster, template, **status):
        metadata = template["metadata"] | {"name": f"pod-{uuid.uuid4().hex[:8]}"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        self.kubectl(cluster, "create", "--validate=strict", "-f-", given=pod)
        self.set_status(cluster, pod, **status)
        return pod


class Pods:
    """Runs what the API server holds: the coordinator's container, and each RayJob's supervisor."""

    def __init__(self, clusters, stack):
        self.clusters, self.stack, self.items = clusters, stack, clusters.objects("a")
        self.job = one(self.items, "Job")
        template = self.job["spec"]["template"]
        (container,) = template["spec"]["containers"]
        here = {
            "/etc/farsync/run": self.mount("ConfigMap"),
            "/etc/farsync/credentials": self.mount("Secret"),
            "/disk": clusters.node / "disk",
            "0.0.0.0": "127.0.0.1",
        }
        words = container["args"]
        for there, path in here.items():
            words = [str(path) + w.removeprefix(there) if w.startswith(there) else w for w in words]
        self.coordinator = self.start(*container["command"], *words)
        wait_until((clusters.node / "disk/run/coordinator.address").exists, 60)
        self.pod = clusters.make_pod("a", template, phase="Running")
        for item in self.items:
            if item["kind"] == "RayJob":
                job = job_of(item)
                options = [f"--region={job['name']}", f"--coordinator={job['coordinator']}"]
                options.append(f"--credentials={self.mount('Secret', job['name'])}")
                self.start(FARSYNC, "node", *options, "--", *job["command"])

    def mount(self, kind, region=None):
        path = self.clusters.node / uuid.uuid4().hex
        path.mkdir()
        for name, text in one(self.items, kind, region)["data"].items():
            (path / name).write_bytes(base64.b64decode(text) if kind == "Secret" else text.encode())
            (path / name).chmod(0o440)
        return path

    def start(self, *words):
        env = os.environ | self.clusters.env | {"STEP_TIME": "5ms", "UCX_NET_DEVICES": "lo"}
        process = self.stack.enter_context(subprocess.Popen(words, env=env))
        self.stack.callback(process.terminate)
        return process

    def await_end(self):
        assert self.coordinator.wait(120) == 0
        self.clusters.set_status("a", self.pod, phase="Succeeded")
        now = "2030-01-01T00:00:00Z"
        done = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
        self.clusters.set_status("a", self.job, conditions=done, startTime=now, completionTime=now)
