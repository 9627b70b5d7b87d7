"""Every figure of docs/performance.md, as one table: python benchmarks/speed.py [PART ...]"""

import sys
import warnings
from importlib import import_module

from common import print_table
from speed_rows import HEADER

PARTS = {
    "arrays": "speed_arrays",
    "few_classes": "speed_arrays",
    "requests": "speed_requests",
    "image_requests": "speed_requests",
    "monitor": "speed_requests",
    "startup": "speed_arrays",
    "growth": "speed_arrays",
    "images": "speed_images",
    "unusual_images": "speed_images",
    "precision": "speed_images",
    "certified": "speed_images",
    "compiled": "speed_trials",
    "int8": "speed_images",
    "voting": "speed_trials",
    "many_images": "speed_memory",
    "scene": "speed_memory",
    "pixel_maps": "speed_maps",
    "wide_scene": "speed_maps",
    "product": "speed_maps",
    "commands": "speed_commands",
}

if __name__ == "__main__":
    if set(chosen := sys.argv[1:] or PARTS) - PARTS.keys():
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    warnings.simplefilter("ignore")
    print_table(
        "Speed", HEADER, (row for part in chosen for row in getattr(import_module(PARTS[part]), part)())
    )
