"""Ray tries outside addresses as it starts, so it runs here only in a network namespace of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.parametrize("check", ["two_nodes", "command_line", "pixel_map"])
def test_ray_gives_the_local_result_even_if_a_worker_is_killed(check, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("this machine cannot make a network namespace")
    script = Path(__file__).with_name("on_ray.py")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": str(script.parents[1]),
    }
    command = [*ISOLATED, sys.executable, script, check]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
