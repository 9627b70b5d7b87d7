"""The command line. Each command is one file, and imports what is heavy only when it runs."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import coverset as cs
from coverset.cli.printing import note
from coverset.core.errors import explaining_imports

MISTAKE = 2

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_COMMANDS = (
    "demo infer calibrate certify predict evaluate inspect compare sample assess update monitor "
    "train train-vae estimate-noise sweep stress"
)
for _name in _COMMANDS.split():
    _run = import_module(f"coverset.cli.{_name.replace('-', '_')}").run
    app.command(_name, short_help=_run.__doc__)(_run)  # or the list of commands would cut it short


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Prediction sets that hold an image's true class at a chosen rate. Start with: coverset demo"""
    if version or context.invoked_subcommand is None:
        print(f"coverset {cs.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake gets one line, not a traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not fail to print in a narrow locale
        sys.stdout.reconfigure(errors="backslashreplace")
    typed = shlex.join(["coverset", *(sys.argv[1:] if arguments is None else arguments)])  # for reports
    with warnings.catch_warnings():
        warnings.simplefilter("default", cs.CoversetWarning)
        warnings.showwarning = lambda message, *_, **__: note(str(message), "warning")
        try:
            with explaining_imports():
                return app(arguments, prog_name="coverset", standalone_mode=False, obj=typed) or 0
        except typer.TyperException as error:
            note(f"{error.format_message()} See --help.", "error")
        except cs.CoversetError as error:
            note(str(error), "error")
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except OSError as error:
            note(f"{error.filename or 'A file'}: {error.strerror or error}. Fix that and run again.", "error")
        except MemoryError:
            note("There is not enough memory for this input. Give it in parts.", "error")
        except KeyboardInterrupt, typer.Abort:
            return 130
    return MISTAKE
