"""Installing packages into a folder that the environment does not see, and running Python with it."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, site=None, cwd=None, **environment):
    path = os.pathsep.join(filter(None, [site and str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_samples(page, folder):
    """Write each sample of a page of the manual to the file that its title names."""
    for name, code in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.DOTALL | re.MULTILINE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code, "utf-8")


def install(packages, site):
    """Build the packages' wheels, and install them in `site`."""
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, *packages)
    return site


def run_their_tests(packages, site):
    """What pytest prints for one run of all the packages' own tests."""
    options = ["-c", os.devnull, "--rootdir", site, "-p", "no:cacheprovider", "-rA", "--tb=short"]
    folders = [folder / "tests" for folder in packages]
    return python("-m", "pytest", "--import-mode=importlib", *options, *folders, site=site, cwd=site)
