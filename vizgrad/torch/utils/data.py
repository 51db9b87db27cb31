"""Datasets and a single-process DataLoader, which shuffles into the same order as PyTorch's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from vizgrad import torch
from vizgrad.core.generator import Generator
from vizgrad.core.tensor import Tensor
from vizgrad.ops.unsupported import Unsupported, refuse_other_names

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "default_collate", "random_split"]

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Subclass it with `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError("Subclasses of Dataset should implement __getitem__.")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    def __init__(self, *tensors: Tensor) -> None:
        if len({each.size(0) for each in tensors}) > 1:
            raise AssertionError("Size mismatch between tensors")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> T_co:
        several = isinstance(index, list)
        return self.dataset[[self.indices[i] for i in index] if several else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """`lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)
    if math.isclose(sum(lengths), 1) and sum(lengths) <= 1:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for leftover in range(total - sum(counts)):
            counts[leftover % len(counts)] += 1
    else:
        counts = [int(length) for length in lengths]
    if sum(counts) != total:
        raise ValueError("Sum of input lengths does not equal the length of the input dataset!")
    order = iter(torch.randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]


def default_collate(batch: Sequence[Any]) -> Any:
    """Turn a list of samples into one sample of the same structure, with a batch axis."""
    first = batch[0]
    if isinstance(first, Tensor):
        return torch.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic):
        return torch.stack([torch.as_tensor(sample) for sample in batch])
    if isinstance(first, int | float):
        return torch.tensor(batch, dtype=torch.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError("each element in list of batch should be of equal size")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        named_tuple: Any = type(first)
        return named_tuple(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; "
        f"found {type(first)}"
    )


class DataLoader(Generic[T_co]):
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[T_co]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Generator | None = None,
        worker_init_fn: object = None,
        persistent_workers: bool = False,
    ) -> None:
        if persistent_workers and not num_workers:
            raise ValueError("persistent_workers option needs num_workers > 0")
        if num_workers:
            raise Unsupported(f"DataLoader(num_workers={num_workers})")
        if batch_size is None:
            raise Unsupported("DataLoader(batch_size=None)")
        if not isinstance(batch_size, int) or batch_size <= 0:
            raise ValueError(
                f"batch_size should be a positive integer value, but got batch_size={batch_size}"
            )
        if shuffle and sampler is not None:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        if shuffle and not len(dataset):
            raise ValueError(
                "num_samples should be a positive integer value, but got num_samples=0"
            )
        self.dataset = dataset
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.collate_fn = collate_fn or default_collate
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.generator = generator
        if sampler is None:
            sampler = _Order(dataset, bool(shuffle), generator)
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        _draw_seed(self.generator)  # PyTorch draws one for its workers even when it has none.
        batches = self._batches() if self.batch_sampler is None else self.batch_sampler
        return (self.collate_fn([self.dataset[index] for index in batch]) for batch in batches)

    def _batches(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch


class _Order:
    """A dataset's indices, in turn or freshly shuffled for each pass."""

    def __init__(self, dataset: Sized, shuffle: bool, generator: Generator | None) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.generator = generator

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        if not self.shuffle:
            yield from range(len(self))
            return
        generator = self.generator or Generator().manual_seed(_draw_seed(None))
        yield from torch.randperm(len(self), generator=generator).tolist()
        if self.generator is not None:  # PyTorch ends a pass with a shuffle that it does not use.
            torch.randperm(len(self), generator=generator)


def _draw_seed(generator: Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


if not TYPE_CHECKING:
    __getattr__ = refuse_other_names("torch.utils.data")
