"""How far a covariance has read a growing store, and whether that part is still the same."""

from dataclasses import dataclass

from .errors import InputError
from .passes.checkpoint import digest
from .sources import Source


@dataclass(frozen=True)
class Bookmark:
    length: int  # along the leading sample dimension
    seal: str  # a digest of what is cheap to see of the samples up to there

    @classmethod
    def at_end(cls, source: Source) -> "Bookmark":
        length = source.table.samples.shape[0]
        return cls(length, _seal(source, length))

    def first_unread(self, source: Source) -> int:
        if source.table.samples.shape[0] < self.length or _seal(source, self.length) != self.seal:
            raise InputError(
                f"The first {self.length:,} samples of {source.location} are no longer those that "
                "the covariance read: the store was rewritten, not only appended to. Build the "
                "covariance again."
            )
        return self.length


def _seal(source: Source, length: int) -> str:
    dim, table = source.sample_dims[0], source.table
    labels = source.sample_coordinates().get(dim)
    ends = (
        []
        if labels is None
        else labels.values[:length][[0, -1] if length else []].astype(str).tolist()
    )
    chunks = [part.storage.prefix_fingerprint(part.sample_axes[0], length) for part in table.parts]
    return digest([source.labels.names, source.sample_dims, table.samples.shape[1:], ends, chunks])
