"""Data whose columns have types: Parquet files, hub data sets, dataset objects and plain mappings."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import datasets
import pyarrow
import pyarrow.parquet

from trustfed_common.data.columns import column_key
from trustfed_common.data.parts.base import Part, Record, fault_at
from trustfed_common.data.store import scratch_folder
from trustfed_common.errors import TrustFedError

_BATCH_ROWS = 256


def open_parquet(path: Path, wanted: Collection[str]) -> Part:
    """A Parquet file, read a batch at a time."""
    with _parquet_faults(path):
        features = datasets.Features.from_arrow_schema(pyarrow.parquet.read_schema(path))
    return Part(str(path), _numbered(str(path), _parquet_rows(path, wanted)), _class_names(features))


def open_saved(path: Path, split: str | None) -> Part:
    """A folder that `Dataset.save_to_disk` or `DatasetDict.save_to_disk` wrote."""
    with _quietly():
        saved = datasets.load_from_disk(str(path))
    if isinstance(saved, datasets.DatasetDict):
        if (split := split or "train") not in saved:
            raise TrustFedError(f"{path} has no split {split!r}. Choose from {', '.join(map(str, saved))}.")
        saved = saved[split]
    return open_object(saved, str(path))


def open_hub(name: str, split: str) -> Part:
    """A split of `owner/name` or `owner/name:subset`. The copy that `datasets` converts is not kept."""
    repository, _, subset = name.partition(":")
    with _quietly(), tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as cache:
        try:
            dataset = datasets.load_dataset(repository, subset or None, split=split, cache_dir=cache)
        except Exception as error:  # The hub client and the loaders share no base class.
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise TrustFedError(
                f"{name} is not a file or folder here, and did not load from the hub: {cause}\n"
                "Check the name (owner/name or owner/name:subset), the split, and HF_TOKEN if it is private."
            ) from None
    return open_object(dataset, name)


def open_object(rows: Iterable[Mapping[str, object]], name: str = "the dataset") -> Part:
    """A `datasets` object, or any iterable of mappings, which is gone through once."""
    if isinstance(rows, Mapping):
        raise TrustFedError('Pass rows, or one split such as dataset["train"], and not a dictionary of them.')
    if isinstance(rows, datasets.Dataset | datasets.IterableDataset):
        return Part(name, _numbered(name, rows.with_format(None)), _class_names(rows.features or {}))
    return Part(name, _numbered(name, rows))


def _numbered(name: str, rows: Iterable[object]) -> Iterator[Record]:
    for number, values in enumerate(rows, 1):
        if not isinstance(values, Mapping):
            raise fault_at(
                name, number, f"a row must map column names to values, and is a {type(values).__name__}."
            )
        yield Record(number, values)


def _class_names(features: Mapping[str, object]) -> dict[str, list[str]]:
    return {
        column.strip(): feature.names
        for column, feature in features.items()
        if isinstance(feature, datasets.ClassLabel)
    }


def _parquet_rows(path: Path, wanted: Collection[str]) -> Iterator[dict[str, object]]:
    """Columns that can't be used, such as images or embeddings, are named but not read."""
    with (
        _parquet_faults(path),
        pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        blank = dict.fromkeys(file.schema_arrow.names)
        columns = [name for name in blank if column_key(name) in wanted]
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns or None, use_threads=False):
            yield from (blank | values for values in batch.to_pylist())


@contextmanager
def _parquet_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise TrustFedError(f"Cannot read {path}: Permission denied.") from None
    except pyarrow.ArrowException, OSError:
        raise TrustFedError(f"{path} is empty, cut short or not a Parquet file. Export it again.") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Run `datasets` with no progress bars and no report of a download count."""
    bars, counts = datasets.is_progress_bar_enabled(), datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    if bars:
        datasets.disable_progress_bars()
    try:
        yield
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counts
        if bars:
            datasets.enable_progress_bars()
