"""Resolve edits to latent offsets, render them, and composite them into photos and videos."""

from flamejax.editing.groups import Edits, orthogonalize_edit
from flamejax.editing.photos import edit_photo
from flamejax.editing.render import render_edits
from flamejax.editing.video import edit_clip, edit_frames
from flamejax.fitting.faces import FitOptions
from flamejax.fitting.photos import fit_photo, fit_photos

__all__ = [
    "Edits",
    "FitOptions",
    "edit_clip",
    "edit_frames",
    "edit_photo",
    "fit_photo",
    "fit_photos",
    "orthogonalize_edit",
    "render_edits",
]
