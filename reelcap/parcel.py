"""What a job takes along: the code, small input files, and the command as it reads on the cluster."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from captioning import storage
from captioning.datasets.msvd import MAPPING_FILE
from captioning.datasets.splits import split_called
from captioning.datasets.videos import list_files
from captioning.errors import ReelcapError
from cluster.environment import user_variables
from cluster.runtime import CODE_FOLDER
from reelcap.cli import app

PACKAGES = ("reelcap", "cluster", "tuning", "training", "serving", "captioning")
SENT_ALONG = ("captions", "config", "predictions")
PATH_METAVAR = re.compile("DIR|FILE|RUN|MODEL|VIDEO|LIVE")
MAX_BYTES = 400_000_000  # Ray takes 512 MB


class Parcel:
    def __init__(self, folder: Path) -> None:
        self.folder, self.inputs, self.bytes = folder, 0, 0

    def add_code(self) -> None:
        for package in PACKAGES:
            shutil.copytree(
                CODE_FOLDER / package, self.folder / package, ignore=shutil.ignore_patterns("__pycache__")
            )

    def variables(self) -> dict[str, str]:
        variables = user_variables()
        for name, move in (("REELCAP_PLUGIN", self._send), ("REELCAP_WEIGHTS", _on_cluster)):
            if name in variables:
                variables[name] = move(name, variables[name])
        return variables

    def arguments(self, command: Sequence[str]) -> list[str]:
        """The command is parsed here, so that a slip shows before anything is sent."""
        commands = dict(typer.main.get_command(app).commands)  # type: ignore[attr-defined]
        del commands["submit"]
        name, *rest = list(map(str, command)) or [""]
        if name not in commands:
            raise ReelcapError(f"after --, give a command: one of {', '.join(commands)}")
        context = commands[name].make_context(f"reelcap {name}", rest)
        options, positional = [], []
        for parameter in commands[name].params:
            typed = context.get_parameter_source(parameter.name).name == "COMMANDLINE"
            given = context.params[parameter.name]
            if given is None or not (typed or _is_path(parameter)):
                continue
            for value in given if isinstance(given, list | tuple) else [given]:
                if parameter.param_type_name == "argument":
                    positional.append(self._value(parameter, str(value)))
                elif parameter.is_flag:
                    options.append((parameter.opts if value else parameter.secondary_opts)[0])
                else:
                    options.append(f"{parameter.opts[0]}={self._value(parameter, str(value))}")
        return [name, *options, *(["--", *positional] if positional else [])]

    def _value(self, parameter: Any, value: str) -> str:
        label = parameter.opts[0] if parameter.param_type_name == "option" else parameter.name.upper()
        if parameter.name not in SENT_ALONG:
            is_named_model = (parameter.name, value) == ("model", "smolvlm2")
            return _on_cluster(label, value) if _is_path(parameter) and not is_named_model else value
        split, equals, file = value.partition("=")
        return (
            f"{split}={self._send(label, file)}"
            if equals and split_called(split)
            else self._send(label, value)
        )

    def _send(self, label: str, location: str) -> str:
        source = Path(storage.absolute(location))
        if storage.is_remote(location) or (os.path.isabs(location) and not source.exists()):
            return location  # it is the cluster's
        files = [Path(file) for file in list_files(str(source))]
        if source.is_file() and source.with_name(MAPPING_FILE).is_file():
            files.append(source.with_name(MAPPING_FILE))
        self.bytes += sum(file.stat().st_size for file in files)
        if self.bytes > MAX_BYTES:
            raise ReelcapError(
                f"a job takes at most {MAX_BYTES // 10**6} MB along; put {label} {location} on S3"
            )
        self.inputs += 1
        # The names of a caption file and of its folder can say which split it holds.
        home = Path("inputs", str(self.inputs), source.parent.name)
        for file in files:
            storage.write_bytes(self.folder / home / file.relative_to(source.parent), file.read_bytes())
        return str(home / source.name)


def _is_path(parameter: Any) -> bool:
    return bool(PATH_METAVAR.search(parameter.metavar or ""))


def _on_cluster(label: str, location: str) -> str:
    """The job itself checks that every node sees a full path."""
    if not storage.is_remote(location) and not os.path.isabs(location):
        raise ReelcapError(
            f"the cluster cannot see {label} {location}; give an s3:// URL, or a full path on a shared disk"
        )
    return location
