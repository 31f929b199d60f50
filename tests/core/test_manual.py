import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "running-operators.md"


def test_the_samples_run(capsys):
    samples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile("\n".join(samples), str(PAGE), "exec"), {})
    assert "ref/MatMul/cpu/float32" in capsys.readouterr().out
