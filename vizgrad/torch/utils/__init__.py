"""`torch.utils`: checkpointing and data loading, each imported when first used."""

from typing import TYPE_CHECKING

from vizgrad.ops.unsupported import refuse_other_names

if not TYPE_CHECKING:
    __getattr__ = refuse_other_names("torch.utils", submodules=("checkpoint", "data"))
