import re
import subprocess
import sys
from pathlib import Path

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.py"


def test_quickstart_runs_operators_and_a_model():
    done = subprocess.run([sys.executable, "-W", "error", QUICKSTART], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    served = re.findall(r"^(\w+) .*\dx  \w+/\1/cpu/float32/", done.stdout, re.MULTILINE)
    assert served == ["MatMul", "Add", "Gelu", "Softmax", "LayerNormalization"]
    assert "(7, 1536)" in done.stdout
    assert "An ONNX model of 6 nodes runs in 3 steps" in done.stdout
