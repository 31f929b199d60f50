"""Tuning with the real kernels and the real clock. Nothing here depends on who wins."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

import kernelbay
from kernelbay.records.codec import decode, encode

PAGE = Path(__file__).parents[2] / "docs" / "tuning.md"


def test_the_manuals_sample_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KERNELBAY_CACHE_DIR", str(tmp_path))
    (sample,) = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    exec(sample, {})
    assert "chosen (stored record)" in capsys.readouterr().out


def test_the_gemm_proposes_tiles_blocks_and_splits_that_survive_a_round_trip():
    runtime = kernelbay.Runtime(threads=2)
    choice = runtime.explain("MatMul", [np.ones((64, 64), np.float32)] * 2)
    types = runtime.registry.record_types
    settings = []
    for record in runtime.dispatcher.configs(choice.call, choice.chosen.entry):
        text = json.dumps(encode(replace(record, seconds=4.5678e-6), types))
        back = decode(json.loads(text), types)
        assert (back, back.seconds) == (record, 4.5678e-6)
        if record.implementation == "numba":
            settings.append(record.settings)
    for field in ("mr", "kc", "block_bytes", "split"):
        assert len({getattr(found, field) for found in settings}) > 1
