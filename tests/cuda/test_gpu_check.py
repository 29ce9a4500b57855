"""How tools/gpu_check.py deals with steps that fail or hang."""

import os
import sys
import time
from pathlib import Path

from tools.gpu_check import Step, run_part


def script(name, code):
    return Step(name, [sys.executable, "-c", code])


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_later_steps_run_after_a_failure_whose_first_error_is_shown(tmp_path, capsys):
    noisy = "print('error: the cause'); print('noise\\n' * 5000); print('error: an effect'); exit(3)"
    part = [[script("bad", noisy)], [Step("absent", ["no-such-program"])], [script("good", "print('fine')")]]
    outcomes = run_part(part, 300, tmp_path, os.environ)
    assert [o.failure for o in outcomes] == ["exit status 3", "no-such-program is not on PATH", None]
    shown = capsys.readouterr().out
    assert "the cause" in shown and "an effect" not in shown
    assert "an effect" in (tmp_path / "bad.log").read_text()


def test_a_step_that_hangs_is_ended_with_its_children(tmp_path):
    (outcome,) = run_part(
        [[Step("hangs", ["sh", "-c", "sleep 600 & echo $!; wait"])]], 2, tmp_path, os.environ
    )
    assert outcome.failure == "ran out of time"
    for _ in range(100):
        if not is_running(int(outcome.output)):
            return
        time.sleep(0.1)
    raise AssertionError("the child lives on")
