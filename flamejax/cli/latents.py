"""`codes.npz`: the latent code of each result in a directory, accumulated over all runs."""

import itertools
from pathlib import Path

import numpy as np

from flamejax.cli.inputs import EditInput
from flamejax.cli.reservations import lock_directory
from flamejax.files.npz import load_npz, read_space_hash, save_npz
from flamejax.model import hash_mapping_network
from flamejax.networks.generator import Generator


class LatentStore:
    """A file holds one model's latent codes. Another model uses `codes-2.npz`, and so on."""

    def __init__(self, directory: Path, generator: Generator) -> None:
        self._directory, self._generator = directory, generator
        self._added: list[tuple[str, np.ndarray, str]] = []

    @property
    def path(self) -> Path:
        """The first compatible file. It changes if another model's command creates that file."""
        names = itertools.chain(["codes.npz"], (f"codes-{n}.npz" for n in itertools.count(2)))
        return next(filter(self._is_compatible, (self._directory / name for name in names)))

    def _is_compatible(self, path: Path) -> bool:
        if not path.exists() or (space := read_space_hash(path)) is None:
            return True
        if space != hash_mapping_network(self._generator):
            return False
        arrays = load_npz(path, "codes", self._generator)  # A grown model keeps its space.
        return arrays is None or arrays["codes"].shape[1:] == self._generator.config.code_shape

    def _read_entries(self) -> dict[str, tuple[np.ndarray, str]]:
        path = self.path
        arrays = load_npz(path, "codes", self._generator) if path.exists() else None
        if arrays is None:
            return {}
        names = arrays["names"].tolist()
        sources = arrays["sources"].tolist() if "sources" in arrays else [""] * len(names)
        return dict(zip(names, zip(arrays["codes"], sources, strict=True), strict=True))

    def read_sources(self) -> dict[str, str]:
        """Return the source hash of each name in the file."""
        return {name: source for name, (_, source) in self._read_entries().items()}

    def add_latents(self, edit_input: EditInput, latents: np.ndarray) -> None:
        """Record the latent code of each face in `edit_input`."""
        for face_number, latent in enumerate(latents, 1):
            name = edit_input.name if face_number == 1 else f"{edit_input.name} face {face_number}"
            self._added.append((name, latent, edit_input.source))

    def save(self) -> None:
        """Merge the recorded latent codes into the file's current contents."""
        if not self._added:
            return
        with lock_directory(self._directory):
            entries = self._read_entries()
            for name, latent, source in self._added:
                while name in entries and entries[name][1] != source:  # Such as "a face 2.jpg".
                    name += "-2"
                entries[name] = latent, source
            latents, sources = zip(*entries.values(), strict=True)
            arrays = {"codes": latents, "names": list(entries), "sources": sources}
            save_npz(self.path, "codes", self._generator, arrays)
