"""Parse `--set` and `--style` into steps, each with the cumulative list of changes."""

from collections.abc import Sequence

from advaejax.model import VAE
from flamejax.cli.plans import EditStep, Plan, chain_steps, parse_sweep
from flamejax.errors import match_name


def make_plan(vae: VAE, assignments: Sequence[str], styles: Sequence[EditStep] = ()) -> Plan:
    """Plan the `styles`, each of which replaces z_o, and then the NAME=VALUE `assignments`."""
    entries = [styles]
    default = 1 if vae.config.variant == "drawing" else 2  # A photo's z_o weakens an edit.
    for name, values in (parse_sweep(entry, default) for entry in assignments):
        name = match_name(name, vae.attributes, "attribute")
        entries.append([EditStep(f"{name} {value:+.3g}", [{name: value}]) for value in values])
    return chain_steps(EditStep("unedited", []), entries)
