"""The device check. The parity tests cover its full-size networks, so this runs a small job."""

import flamejax
from ports.device import main
from tests.helpers import assert_cli_error, run_cli


def test_device_check_reports_pass_and_failure(capsys, monkeypatch):
    run_cli(main, "--jobs", "directions", "--repeats", 1)
    assert capsys.readouterr().out.endswith("| 0.0001 | yes |\n")

    estimate_direction = flamejax.estimate_direction
    monkeypatch.setattr(flamejax, "estimate_direction", lambda a, b: estimate_direction(b, a))
    assert "failed directions" in assert_cli_error(main, "--jobs", "directions", "--repeats", 1)
    assert capsys.readouterr().out.endswith("| 2.0e+00 | 0.0001 | NO |\n")
    assert "Did you mean 'synthesis'" in assert_cli_error(main, "--jobs", "synthesise")
