"""The options of the subcommands that read a labeled dataset."""

from argparse import ArgumentParser
from pathlib import Path

from SpineLabelerLib.cli.options.common import (
    AddCommand,
    add_detector_option,
    add_force_option,
    add_jobs_option,
    add_json_option,
    add_model_option,
    parse_fraction,
    parse_positive_int,
)
from SpineLabelerLib.system.constants import CASCADE_FEATURES, DETECTORS

TRAINABLE_MODELS = (*DETECTORS, "shapes", "midline", "vertebrae", "canal", "axial-network", "evd")


def add_commands(add_command: AddCommand) -> None:
    _add_train_options(add_command("train", "train a model on your own labelled scans"))
    _add_evaluate_options(add_command("evaluate", "score a model against labelled scans"))
    _add_complete_options(add_command("complete", "predict the centre points that partial training labels lack"))
    _add_outline_options(add_command("outline", "generate training masks; downloads Segment Anything"))


def _add_dataset_argument(subparser: ArgumentParser) -> None:
    subparser.add_argument("dataset_directory", type=Path, metavar="DIRECTORY", help="scans with their labels")


def _add_train_options(subparser: ArgumentParser) -> None:
    _add_dataset_argument(subparser)
    subparser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("spinelabeler-model"),
        metavar="MODEL",
        help="the model directory; an interrupted run in it is resumed (default: %(default)s)",
    )
    subparser.add_argument(
        "--detector",
        choices=TRAINABLE_MODELS,
        default=TRAINABLE_MODELS[0],
        help="the model to train (default: %(default)s)",
    )
    subparser.add_argument("--fine-tune", action="store_true", help="start from a trained network")
    subparser.add_argument(
        "--model", type=Path, metavar="DIRECTORY", help="the model to fine-tune (default: the bundled one)"
    )
    subparser.add_argument(
        "--pretrained", action="store_true", help="start from an ImageNet encoder, downloaded from huggingface.co"
    )
    subparser.add_argument(
        "--outlines", type=Path, metavar="DIRECTORY", help="for shapes: also train on the masks that `outline` wrote"
    )
    subparser.add_argument(
        "--trim-sides", action="store_true", help="for shapes: narrow MR masks that were drawn too wide"
    )
    subparser.add_argument(
        "--grades",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="for canal: a file of disc grades; if repeated, the first defines the scale",
    )
    subparser.add_argument(
        "--features",
        choices=CASCADE_FEATURES,
        default=CASCADE_FEATURES[0],
        help="for cascade: the image features (default: %(default)s)",
    )
    subparser.add_argument("--steps", type=parse_positive_int, help="number of training steps for each network")
    subparser.add_argument(
        "--rate",
        type=parse_fraction,
        metavar="FRACTION",
        help="fraction of the full learning rate (default: 1, or 0.2 with --fine-tune)",
    )
    subparser.add_argument("--seed", type=int, default=0, help="the random seed (default: %(default)s)")


def _add_evaluate_options(subparser: ArgumentParser) -> None:
    _add_dataset_argument(subparser)
    subparser.add_argument(
        "-o", "--output", type=Path, metavar="DIRECTORY", help="write plots and a contact sheet of the failures"
    )
    mode_group = subparser.add_mutually_exclusive_group()
    mode_group.add_argument("--vertebrae", action="store_true", help="score whole vertebrae against CT masks")
    mode_group.add_argument("--ablation", action="store_true", help="disable each optional stage in turn")
    mode_group.add_argument(
        "--stress", action="store_true", help="perturb the scans: crop, rotate, blur, bend, fuse bodies and more"
    )
    mode_group.add_argument(
        "--measurements",
        action="store_true",
        help="check heights, slips and angles against masks, radiologists' grades and a phantom",
    )
    mode_group.add_argument(
        "--exams",
        type=Path,
        metavar="DIRECTORY",
        help="score the count on exams with a simulated localizer, whose upper spine is from an MR scan in DIRECTORY",
    )
    mode_group.add_argument(
        "--canal", action="store_true", help="check the thecal sac and the disc grades against masks and grades"
    )
    mode_group.add_argument("--axial", action="store_true", help="score the methods for single axial CT slices")
    subparser.add_argument(
        "--cross-validate",
        action="store_true",
        help="for the training scans: score each subject with the network that was trained without it",
    )
    add_detector_option(subparser)
    add_json_option(subparser)
    add_model_option(subparser)
    add_jobs_option(subparser)
    add_force_option(subparser)


def _add_complete_options(subparser: ArgumentParser) -> None:
    _add_dataset_argument(subparser)
    subparser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("completions.json"),
        metavar="FILE",
        help="the output file (default: %(default)s)",
    )
    add_model_option(subparser)
    add_jobs_option(subparser)
    add_force_option(subparser)


def _add_outline_options(subparser: ArgumentParser) -> None:
    subparser.epilog = "The masks come from Segment Anything, which is downloaded from huggingface.co."
    _add_dataset_argument(subparser)
    subparser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIRECTORY",
        help="the output directory; an interrupted run in it is resumed",
    )
