"""How far a covariance has read a growing store, and whether that part is still the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from dask_spca._util.packing import digest
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.inputs import Source
from dask_spca.table import Part
from dask_spca.table.file_storage import file_fingerprint
from dask_spca.table.storage import is_sparse
from dask_spca.table.versions import Version
from dask_spca.table.zarr_storage import ZarrStorage

_SAMPLED_CELLS = 256


@dataclass(frozen=True)
class Bookmark:
    """A length along the leading sample dimension, and digests of what is cheap to see of it."""

    length: int
    seal: str  # of the layout, the labels at both ends and the full chunks' files
    first: str  # of the first sample, which tells a store from another one at the same path
    last: str | None  # of the last sample, unless the seal covers its chunk
    files: Sequence[str]  # their fingerprints, since another list or pattern may hold them too
    arrays: Sequence[str]  # where its zarr arrays are, since another path may lead to them too
    version: Version | None  # the first release's bookmarks have none

    @classmethod
    def restored(cls, place: str, variables: Sequence[Any], saved: Mapping[str, Any]) -> "Bookmark":
        arrays = [f"{place}/{name}" for name in variables if name] + [place]
        version = saved.get("version") and Version(**saved["version"])
        return cls(**{"arrays": arrays, **saved, "version": version})

    @classmethod
    def at_end(cls, source: Source, earlier: "Bookmark | None" = None) -> "Bookmark":
        length = source.table.samples.shape[0]
        first = earlier.first if earlier and earlier.length else _sample(source, 0, length)
        sealed = all(_is_sealed(part, length) for part in source.table.parts)
        last = None if sealed else _sample(source, length - 1, length)
        files = [file_fingerprint(path.resolve()) for path in source.files]
        arrays = [one.location for one in source.table.storages if isinstance(one, ZarrStorage)]
        version = Version.of(source.table).with_cheap_values(source.table)
        return cls(length, _seal(source, length), first, last, files, arrays, version)

    def is_untouched(self, source: Source) -> bool:
        """False if only reading could tell, as for a copy. Raises where a look shows a change."""
        if (
            source.table.samples.shape[0] < self.length
            or _seal(source, self.length) != self.seal
            or (self.last and _sample(source, self.length - 1, self.length) != self.last)
        ):
            raise self.rewritten(source)
        return self.version is not None and self.version.compare(source.table) == "same"

    def rewritten(self, source: Source) -> InputError:
        return InputError(
            f"The first {self.length:,} samples of {source.location} are no longer in the files "
            "that the covariance read: the store was rewritten, not only appended to. Build the "
            "covariance again."
        )


def require_no_overlap(ours: Mapping[str, Bookmark], theirs: Mapping[str, Bookmark]) -> None:
    for (place, old), (other, new) in product(sorted(ours.items()), theirs.items()):
        same = old.first == new.first if place == other else {*old.arrays} & {*new.arrays}
        if same and (twice := min(old.length, new.length)):
            raise InputError(
                f"The first {twice:,} samples of {place} would be counted twice. To add only those "
                "appended since, use Covariance.catch_up or --update. If they really are other "
                "samples, open the store yourself and pass the array."
            )
    files = ({file for mark in side.values() for file in mark.files} for side in (ours, theirs))
    if both := set.intersection(*files):
        raise InputError(
            f"The samples of {min(both).rsplit(' ', 2)[0]} would be counted twice. Pass only files "
            "that the covariance has not read."
        )


def _seal(source: Source, length: int) -> str:
    table = source.table
    ends = [_label(source, position) for position in ((0, length - 1) if length else ())]
    chunks = [part.storage.prefix_fingerprint(part.sample_axes[0], length) for part in table.parts]
    units = [(part.decoding.scale, part.decoding.offset) for part in table.parts]
    shape = table.samples.shape[1:]
    return digest([source.labels.names, source.sample_dims, shape, ends, chunks, units])


def _is_sealed(part: Part, length: int) -> bool:
    """Whether the last sample completes a file that the fingerprint covers."""
    fingerprint = partial(part.storage.prefix_fingerprint, part.sample_axes[0])
    return fingerprint(length) != fingerprint(max(length - 1, 0))


def _label(source: Source, position: int) -> str | None:
    labels = source.samples.coordinates().get(source.sample_dims[0])
    return None if labels is None else str(labels.values[position])


def _sample(source: Source, position: int, length: int) -> str:
    """A digest of one sample's label, and of as many of its values as cost a few chunks."""
    if not (length and all(source.table.samples.shape)):
        return ""
    seen: list[Any] = [source.labels.names, _label(source, position)]
    for part in source.table.connect(1).parts:
        samples = (slice(position, position + 1), *[slice(0, 1)] * (len(part.sample_axes) - 1))
        # The middle of a map is less often land than its corner.
        reach = round(_SAMPLED_CELLS ** (1 / max(len(part.feature_axes), 1)) / 2)
        shape = part.features.shape
        cells = tuple(slice(max(n // 2 - reach, 0), min(n // 2 + reach, n)) for n in shape)
        values = part.read(samples, cells, Scratch())
        seen.append(values.toarray() if is_sparse(values) else values)
    return digest(seen)
