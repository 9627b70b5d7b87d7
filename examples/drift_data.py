"""Lay out the images of docs/drift.md in the current folder, from ImageNet validation photos.

Usage: python drift_data.py FOLDER, where FOLDER has a folder of photos for each wnid.
"""

import csv
import random
import shutil
import sys
from pathlib import Path

from PIL import Image, ImageEnhance, ImageFilter

paths = sorted(Path(sys.argv[1]).glob("*/*"))
random.Random(0).shuffle(paths)
for path in paths[:500]:
    Path("validation", path.parent.name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, Path("validation", path.parent.name, path.name))

# A worse camera: dim, soft and heavily compressed. answers.csv has the labels that production would lack.
Path("production").mkdir()
with Path("answers.csv").open("w", newline="") as file:
    answers = csv.writer(file)
    answers.writerow(["path", "label"])
    for number, path in enumerate(paths[500:800]):
        photo = Image.open(path).convert("RGB").filter(ImageFilter.GaussianBlur(1.2))
        ImageEnhance.Brightness(photo).enhance(0.6).save(f"production/{number}.jpg", quality=20)
        answers.writerow([f"production/{number}.jpg", path.parent.name])
