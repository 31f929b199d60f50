import os
import subprocess
import sys

from fake_packages import LOSES_NAN, install


def test_the_pytest_plugin_fails_a_wrong_backend_and_skips_an_unavailable_one(tmp_path):
    install(tmp_path, "loses_nan", "lossy", LOSES_NAN)
    install(tmp_path, "needs_more", "needy", "import kernelbay\nraise kernelbay.BackendUnavailable('no AMX')")
    test = "@pytest.mark.kernelbay_backend('{0}')\ndef test_{0}(conformance): conformance.run()\n"
    (tmp_path / "test_it.py").write_text("import pytest\n" + test.format("lossy") + test.format("needy"))
    command = [sys.executable, "-m", "pytest", "-rs", "-c", os.devnull, "--rootdir=.", "test_it.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert all(text in printed for text in ("1 failed, 1 skipped", "no AMX", "reproduce('lossy/Relu/"))
