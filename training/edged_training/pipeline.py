"""One command from start to end: read the folder, train, write the run."""

import os
import shlex
from pathlib import Path

from edged.console import out, printable
from edged.errors import InvalidInputError
from edged_training import backbones
from edged_training.dataset import Dataset, survey
from edged_training.devices import Devices
from edged_training.finetune import finetune
from edged_training.joint import train_joint
from edged_training.results import show_results, write_results, write_validation
from edged_training.run import Run
from edged_training.settings import Finetune, Joint

_SKIPPED_SHOWN = 5


def train(settings: Joint | Finetune, data: Path, folder: Path, devices: Devices) -> None:
    if folder.resolve().is_relative_to(data.resolve()):
        raise InvalidInputError(f"--out {folder} is inside {data}, where it would be read as a class: put it elsewhere")
    for name in settings.backbones if isinstance(settings, Finetune) else ():
        backbones.preprocess_of(name)  # A misspelt name fails now, and not after the backbones before it.
    dataset, run = survey(data, settings.validation_share, settings.test_photos), Run(folder)
    with run.claimed(settings, dataset, devices):
        _introduce(dataset, run, devices)
        if not run.manifest().models:
            if isinstance(settings, Joint):
                trained = train_joint(settings, dataset, run, devices)
            else:
                trained = finetune(settings, dataset, run, devices)
            devices.wait()
            if devices.leads:
                write_results(run, dataset, trained)
                write_validation(run, dataset, trained)
                run.finish([one.model for one in trained])
    if devices.leads:
        show_results(run)
        photos = os.path.commonpath([example.path for example in dataset.splits["train"]])
        export = shlex.join(["edged-export", str(folder), "--out", "POOL", "--int8", photos])
        out.print(printable(f"Every class of every model is in {run.results}. Next: {export}"), soft_wrap=True)


def _introduce(dataset: Dataset, run: Run, devices: Devices) -> None:
    counts = ", ".join(f"{len(examples):,} {split}" for split, examples in reversed(dataset.splits.items()))
    where = f"{devices.count} x {devices.device.type} in {str(devices.dtype).removeprefix('torch.')}"
    devices.say(f"{len(dataset.labels):,} classes; {counts} photos; on {where}")
    if dataset.skipped:
        devices.say(f"Skipped {len(dataset.skipped):,} files, all listed in {run.folder / 'skipped.txt'}:")
    for path, reason in dataset.skipped[:_SKIPPED_SHOWN]:
        devices.say(f"  {path}: {reason}")
