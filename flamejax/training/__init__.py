"""A resumable, data-parallel training loop, and the tasks that run on it."""

from flamejax.training.batches import Batches, Data, Sampler, make_image_batches
from flamejax.training.classifier import train_judge
from flamejax.training.distributed import initialize_distributed
from flamejax.training.encoders import EncoderRecipe, train_encoder
from flamejax.training.face_parser import train_parser
from flamejax.training.generators import GeneratorRecipe, load_discriminator, train_generator
from flamejax.training.growing import grow_model
from flamejax.training.loop import train
from flamejax.training.muon import muon
from flamejax.training.tasks import Metrics, Run, StepContext, Task, adam, make_schedule

__all__ = [
    "Batches",
    "Data",
    "EncoderRecipe",
    "GeneratorRecipe",
    "Metrics",
    "Run",
    "Sampler",
    "StepContext",
    "Task",
    "adam",
    "grow_model",
    "initialize_distributed",
    "load_discriminator",
    "make_image_batches",
    "make_schedule",
    "muon",
    "train",
    "train_encoder",
    "train_generator",
    "train_judge",
    "train_parser",
]
