import json
import os
import subprocess

import pytest

from programs import FARSYNC


@pytest.fixture
def doctor(tmp_path):
    """Runs `farsync doctor`, after the shell commands `setup`, and returns its checks by name.

    Exactly the checks in `fails` must fail. With `mounts`, it has a mount namespace to itself.
    """

    def doctor(*arguments, fails=(), setup=":", mounts=False, **env):
        command = ["bash", "-ec", f'{setup}; exec "$@"', "-", FARSYNC, "doctor", "--json"]
        if mounts:
            command = ["unshare", "--map-root-user", "--mount", *command]
            if subprocess.run([*command[:3], "true"]).returncode != 0:
                pytest.skip("this user cannot make a mount namespace")
        done = subprocess.run(
            [*command, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == (1 if fails else 0), done.stdout + done.stderr
        result = json.loads(done.stdout)
        checks = {check["name"]: check for check in result["checks"]}
        failed = {name for name, check in checks.items() if check["state"] == "failed"}
        assert failed == set(fails), done.stderr
        assert result["healthy"] == (not fails)
        for name in failed:
            assert checks[name]["remedy"]
            assert checks[name]["remedy"] in result["error"]
        return checks

    return doctor
