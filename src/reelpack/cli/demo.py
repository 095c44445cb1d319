"""`reelpack demo`."""

import itertools
import time
from pathlib import Path
from typing import Annotated

import typer

import reelpack
from reelpack.cli.output import say
from reelpack.cli.pack import say_report
from reelpack.storage import locate

_SECONDS = 1.5


def demo(
    output: Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = "reelpack-demo",
) -> None:
    """Make a few videos, pack them, read clips, and save a contact sheet."""
    from reelpack.cli import demo_media

    folder = Path(output)
    videos, dataset, sheet = folder / "videos", folder / "demo.reel", folder / "clips.png"
    say(f"Making {len(demo_media.SCENES)} videos in {videos}")
    demo_media.write_videos(locate(videos), locate(folder / "labels.csv"))
    say(f"$ reelpack pack {videos} -o {dataset} --short-side 256 --meta {folder / 'labels.csv'}")
    say_report(reelpack.pack(videos, dataset, short_side=256, meta=folder / "labels.csv"), str(dataset))

    clips = reelpack.Clips(reelpack.open(dataset), length=16, stride=2, size=224, crop="random", flip=True)
    loader = reelpack.Loader(clips, batch_size=len(demo_media.SCENES))
    batch, count, began = next(iter(loader)), 0, time.perf_counter()
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        count += len(batch["key"])
        if (seconds := time.perf_counter() - began) > _SECONDS:
            break
    say(f"Read {count / seconds:,.0f} random clips a second, in batches of shape {list(batch['rgb'].shape)}.")
    reelpack.preview(batch, sheet, frames=slice(0, None, 2), height=208)
    say(f"One batch, a clip to a row: {sheet}")
