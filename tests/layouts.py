"""Small datasets in other tools' layouts, with frames that say which they are."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
from PIL import Image

import reelpack

from support import numbered_frame

HEIGHT, WIDTH = 48, 96


def put(path, content):
    """Text, an image, or else JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray | Image.Image):
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    else:
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def put_frames(folder, numbers, name="{:04d}.jpg"):
    for number in numbers:
        put(folder / name.format(number), numbered_frame(number))


def box_lines(numbers, separator=","):
    """A box whose x is its frame's number."""
    return "".join(separator.join(map(str, [number, 5, 10, 20])) + "\n" for number in numbers)


def bring_in(source, dataset, format, **options):
    """The dataset and the report. Threads start faster than processes."""
    with ThreadPoolExecutor(1) as executor:
        report = reelpack.pack(source, dataset, format=format, executor=executor, progress=False, **options)
    return reelpack.open(dataset), report


def table_of(sample, field="boxes"):
    return sample[field].table.to_pydict()


def lefts(sample):
    """Each box's left edge, by its frame."""
    table = table_of(sample)
    return {frame: box[0] for frame, box in zip(table["frame"], table["xyxy"], strict=True)}


def otb(root, name="Walk", frames=range(1, 5), lines=range(1, 5)):
    put_frames(root / name / "img", frames)
    return put(root / name / "groundtruth_rect.txt", box_lines(lines))


def got10k(root, name="GOT-10k_Train_000001"):
    folder = root / name
    put_frames(folder, [1, 2, 3], "{:08d}.jpg")
    put(folder / "absence.label", "0\n1\n0\n")
    put(folder / "cover.label", "8\n0\n5\n")
    put(folder / "cut_by_image.label", "0\n0\n1\n")
    put(folder / "meta_info.ini", "[METAINFO]\nurl: https://example.org/a%20b\nanno_fps: 5Hz\nobject_class: duck\n")
    return put(folder / "groundtruth.txt", box_lines([1.5, 2.5, 3.5]))


def lasot(root, name="cat-1"):
    folder = root / name.rpartition("-")[0] / name
    put_frames(folder / "img", [1, 2, 3], "{:08d}.jpg")
    put(folder / "full_occlusion.txt", "0,1,0")
    put(folder / "out_of_view.txt", "0,0,1")
    put(folder / "nlp.txt", "a cat, sitting\n")
    return put(folder / "groundtruth.txt", box_lines([1, 2, 3]))


def mot(root, name="MOT17-01"):
    put_frames(root / name / "img1", [1, 2, 3], "{:06d}.jpg")
    put(root / name / "seqinfo.ini", f"[Sequence]\nname={name}\nimDir=img1\nframeRate=25\nseqLength=3\n")
    return put(root / name / "gt/gt.txt", "1,1,1,5,10,20,1,1,0.5\n3,1,3,5,10,20,1,1,1\n2,4,2,5,10,20,0,7,0\n")


def vid_object(track, left, name="n02084071"):
    box = f"<bndbox><xmax>{left + 9}</xmax><xmin>{left}</xmin><ymax>24</ymax><ymin>5</ymin></bndbox>"
    return f"<object><trackid>{track}</trackid><name>{name}</name>\n{box}\n<occluded>1</occluded></object>\n"


def vid(root, path="val/snippet", frames=(0, 1, 2)):
    """Frame 1 is empty."""
    put_frames(root / "Data/VID" / path, frames, "{:06d}.JPEG")
    for number in (2, 1, 0):
        objects = "" if number == 1 else vid_object(0, number)
        last = put(root / f"Annotations/VID/{path}/{number:06d}.xml", f"<annotation>\n{objects}</annotation>\n")
    return last


def palette_mask(value):
    image = Image.new("P", (WIDTH, HEIGHT), value)
    image.putpalette(bytes(range(256)) * 3)
    return image


def davis(root, name="bear", masks=(0, 1, 2), size="480p"):
    """Mask `n` is all `n + 1`."""
    put_frames(root / "JPEGImages" / size / name, [0, 1, 2], "{:05d}.jpg")
    for number in masks:
        put(root / f"Annotations/{size}/{name}/{number:05d}.png", palette_mask(number + 1))


def tum(root, name="rgbd_dataset_freiburg2_desk"):
    folder = root / name
    put_frames(folder / "rgb", [1, 2, 3], "{}.png")
    for number in (1, 2):
        put(folder / f"depth/{number}.png", np.full((HEIGHT, WIDTH), 5000 * number, np.uint16))
    put(folder / "depth.txt", "# time path\n100.11 depth/1.png\n100.29 depth/2.png\n")
    put(folder / "groundtruth.txt", "100.1 1 2 3 0 0 0 1\n100.2 1 2 4 0 0 0.7071 0.7071\n")
    put(folder / "accelerometer.txt", "100.15 0.5 9.8 -1\n100.16 0.25 9.7 -2\n")
    return put(folder / "rgb.txt", "100.1 rgb/1.png\n100.2 rgb/2.png\n100.3 rgb/3.png\n")


def square(left):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[5:25, left : left + 10] = True
    return mask


def runs_of(mask):
    runs = [len(list(run)) for _, run in groupby(mask.T.ravel())]
    return {"size": list(mask.shape), "counts": [0] * int(mask[0, 0]) + runs}


def youtube_track(number, places):
    return {
        "id": number,
        "video_id": 1,
        "category_id": 2,
        "iscrowd": 0,
        "bboxes": [left and [left, 5, 10, 20] for left in places],
        "segmentations": [left and runs_of(square(left)) for left in places],
        "areas": [left and 200 for left in places],
    }


def youtube_vis(root, split="train", labels="{}.json", frames=(0, 5, 10), **changes):
    """Track 9 is always there, and overlaps track 3, which is only in the middle frame."""
    put_frames(root / split / "JPEGImages/abc", frames, "{:05d}.jpg")
    names = [f"abc/{number:05d}.jpg" for number in (0, 5, 10)]
    document = {
        "videos": [{"id": 1, "width": WIDTH, "height": HEIGHT, "file_names": names}],
        "categories": [{"id": 2, "name": "ape"}],
        "annotations": [youtube_track(9, [1, 2, 3]), youtube_track(3, [None, 6, None])],
    }
    return put(root / labels.format(split), document | changes)


BUILDERS = {
    "vid": vid,
    "mot": mot,
    "otb": otb,
    "got10k": got10k,
    "lasot": lasot,
    "davis": davis,
    "youtube-vis": youtube_vis,
    "tum": tum,
}
