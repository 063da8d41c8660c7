"""Caption files and a folder of videos, put together as a data set."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from captioning import storage
from captioning.datasets.clips import Clip, Dataset, Problem, Row, Split, VideoFile, report
from captioning.datasets.model_labels import keep_out_of_scoring, without_overruled
from captioning.datasets.names import match_ids, split_name, tails
from captioning.datasets.sources import read_sources
from captioning.datasets.splits import assign_splits
from captioning.datasets.videos import find_videos
from captioning.errors import ReelcapError

__all__ = ["match_ids", "read_dataset"]

Span = tuple[float | None, float | None]
Captions = storage.Location | Sequence[storage.Location]


def read_dataset(
    captions: Captions, videos: storage.Location | None = None, columns: Mapping[str, str] | None = None
) -> Dataset:
    """`captions` holds FILE, SPLIT=FILE or FOLDER entries; `columns` maps a role to a column's name."""
    entries = captions if isinstance(captions, list | tuple) else [captions]
    sources = read_sources([str(entry) for entry in entries], columns or {})
    aliases = sources.aliases
    unnamed = [repr(row.caption[:40]) for row in sources.rows if row.caption and not row.video]
    problems = sources.problems + report("unnamed_video", "Captions that name no video, skipped", unnamed)
    rows = without_overruled([row for row in sources.rows if row.video])
    ids, extensions = _video_ids(row.video for row in rows if row.caption is not None)
    texts, stated_splits = _group(rows, ids, aliases)
    listed = {row.video for row in rows if row.caption is None}
    strangers = sorted(name for name in listed if _listed_id(name, ids, texts, aliases) not in texts)
    problems += report("uncaptioned_name", "Names in a split list that have no captions", strangers)
    splits, split_problems = assign_splits(stated_splits, sources.has_msvd_sentences)
    problems += split_problems
    by_model = dict.fromkeys(ids[row.video] for row in rows if row.caption and row.by_model)
    splits, label_problems = keep_out_of_scoring(
        splits, by_model, any(row.caption and not row.by_model for row in rows)
    )
    problems += label_problems

    files: dict[str, VideoFile] = {}
    if videos is not None:
        files, file_problems = _video_files(storage.absolute(videos), extensions, aliases, by_model)
        problems += file_problems
    clips = [
        Clip(
            _clip_id(video_id, span),
            tuple(spans[span]),
            splits[video_id],
            files.get(video_id),
            *span,
            video_id in by_model,
        )
        for video_id, spans in texts.items()
        for span in sorted(spans, key=lambda span: (span[0] or 0, span[1] or 0))
    ]
    found = [clip for clip in clips if clip.video or videos is None]
    return Dataset(found, problems, len(clips) - len(found), aliases)


def _video_ids(names: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Name -> id, and id -> the extension written with it. Ids keep an extension only to tell two apart."""
    parts = {name: split_name(name) for name in dict.fromkeys(names)}
    first_extension: dict[str, str] = {}
    shared_stems = {
        stem
        for stem, extension in parts.values()
        if extension and first_extension.setdefault(stem, extension) != extension
    }
    ids: dict[str, str] = {}
    extensions: dict[str, str] = {}
    for name, (stem, extension) in parts.items():
        ids[name] = video_id = f"{stem}.{extension}" if extension and stem in shared_stems else stem
        extensions[video_id] = extension or extensions.get(video_id, "")
    return ids, extensions


def _group(
    rows: list[Row], ids: Mapping[str, str], aliases: Mapping[str, str]
) -> tuple[dict[str, dict[Span, list[str]]], dict[str, set[Split]]]:
    texts: dict[str, dict[Span, list[str]]] = {video_id: {} for video_id in sorted(ids.values())}
    splits: dict[str, set[Split]] = {video_id: set() for video_id in texts}
    for row in rows:
        video_id = _listed_id(row.video, ids, texts, aliases)
        if row.caption is not None:
            texts[video_id].setdefault((row.start, row.end), []).append(row.caption)
        if row.split and video_id in splits:
            splits[video_id].add(row.split)
    return texts, splits


def _listed_id(name: str, ids: Mapping[str, str], known: Container[str], aliases: Mapping[str, str]) -> str:
    """A split list may write a name in another way than the captions do."""
    if name in ids:
        return ids[name]
    stem = split_name(name)[0]
    return stem if stem in known else aliases.get(stem, stem)


def _clip_id(video_id: str, span: Span) -> str:
    if span == (None, None):
        return video_id
    start, end = (str(time).removesuffix(".0") for time in span)
    return f"{video_id}@{start}-{end}"


def _video_files(
    root: str, extensions: Mapping[str, str], aliases: Mapping[str, str], by_model: Container[str]
) -> tuple[dict[str, VideoFile], list[Problem]]:
    listing = find_videos(root)
    matches = match_ids((video.location for video in listing), extensions, aliases)
    candidates = defaultdict(list)
    for video in listing:
        video_id = matches.get(video.location)
        if video_id is not None and _folders_agree(video_id, video.location, root):
            candidates[video_id].append(video)

    files = {}
    for video_id, videos in candidates.items():
        as_written = [video for video in videos if split_name(video.location)[1] == extensions[video_id]]
        # `label` writes whole paths below the root, so its a.mp4 is never new/a.mp4.
        exact = [
            video
            for video in as_written
            if video_id in by_model and split_name(video.location)[0] == split_name(f"{root}/{video_id}")[0]
        ]
        first, *others = exact or as_written or videos
        if others:
            raise ReelcapError(
                f"Two files match the id {video_id!r}: {first.location} and {others[0].location}. "
                "Remove one, or write the folder and extension in the caption file."
            )
        files[video_id] = first

    used = {video.location for video in files.values()}
    unused = [video.location.removeprefix(f"{root}/") for video in listing if video.location not in used]
    missing = sorted(extensions.keys() - files.keys())
    return files, [
        *report("missing_video", f"Captioned videos that are not in {root}, skipped", missing),
        *report("uncaptioned_video", "Videos without captions, left alone", unused),
    ]


def _folders_agree(video_id: str, location: str, root: str) -> bool:
    """The id cats/1 may be the file 1.mp4 at the top of the folder, but never dogs/1.mp4."""
    below_root = location.removeprefix(f"{root}/")
    if "/" not in video_id or "/" not in below_root or location == root:
        return True
    stem, full, relative = (split_name(name)[0].casefold() for name in (video_id, location, below_root))
    return stem in tails(full) or relative in tails(stem)
