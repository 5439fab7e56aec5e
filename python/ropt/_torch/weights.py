"""A module's parameters as a kernel's weights, which are packed again whenever one has changed.

A tensor's version counter misses writes through `.data`, which is how adapters are merged and averages are updated.
Copy-on-write catches those too: a storage that is marked so loses the mark when anything asks to write it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._model import Model

# A tensor that has changed before this many calls in a row, such as a cache or a running mean, is no weight after all.
MAX_CHANGES_IN_A_ROW = 3


def _is_private_copy_of_file(storage: torch.UntypedStorage) -> bool:
    address = storage.data_ptr()
    with open("/proc/self/maps") as maps:
        for addresses, permissions, _, _, inode, *_ in map(str.split, maps):
            first, end = (int(number, 16) for number in addresses.split("-"))
            if first <= address < end:
                return inode != "0" and permissions.endswith("p")
    return False


def _mark(tensor: torch.Tensor) -> bool:
    """Whether it could be marked. That fails if PyTorch does not own the memory, so that others may write it unseen."""
    storage = tensor.untyped_storage()
    try:
        torch._lazy_clone(tensor)
    except RuntimeError:
        if not (hasattr(storage, "_swap_data_ptr_") and _is_private_copy_of_file(storage)):
            return False
        # A checkpoint is mapped like this. The storage gets memory of its own, which all of its tensors then see.
        other = storage.clone()
        storage._swap_data_ptr_(other)
        storage._ropt_mapped = other  # type: ignore[attr-defined]
        torch._lazy_clone(tensor)
    # Several graphs may share the tensor, and each must see that it was marked anew.
    storage._ropt_mark = object()  # type: ignore[attr-defined]
    return True


def _stamp(tensor: torch.Tensor) -> object:
    """A value that differs from the last if the tensor may have changed. `None` if changes cannot be seen."""
    storage = tensor.untyped_storage()
    if not (torch._C._is_cow_tensor(tensor) and hasattr(storage, "_ropt_mark")) and not _mark(tensor):
        return None
    return storage._ropt_mark, tensor.storage_offset(), tensor.stride()  # type: ignore[attr-defined]


def _is_parameter(tensor: torch.Tensor) -> bool:
    """Dynamo sets that attribute on a module's buffers."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


class Weights:
    """`load` compiles the graph with the inputs at some positions as weights. Only `candidates` may be among those."""

    def __init__(
        self,
        load: Callable[[Sequence[int]], Model],
        convert: Callable[[torch.Tensor], Any],
        inputs: Sequence[torch.Tensor],
        candidates: Sequence[int],
    ) -> None:
        self.load, self.convert = load, convert
        self.changes = dict.fromkeys(range(len(inputs)), 0)
        positions = [at for at in candidates if _is_parameter(inputs[at]) and _stamp(inputs[at]) is not None]
        unbound = load(positions)
        # It is one value, so that a thread never sees the parts of two.
        self.state: tuple[Model, list[int], list[object] | None, Model] = (unbound, positions, None, unbound)

    def bound(self, inputs: Sequence[torch.Tensor]) -> tuple[Model, list[torch.Tensor]]:
        """The model with the present weights, and the inputs that it takes."""
        unbound, positions, old, model = self.state
        stamps = [_stamp(inputs[at]) for at in positions]
        if stamps != old:
            for at, stamp, before in zip(positions, stamps, old or stamps, strict=True):
                self.changes[at] = MAX_CHANGES_IN_A_ROW if stamp is None else (self.changes[at] + 1) * (stamp != before)
            if any(self.changes[at] >= MAX_CHANGES_IN_A_ROW for at in positions):
                positions = [at for at in positions if self.changes[at] < MAX_CHANGES_IN_A_ROW]
                unbound, stamps = self.load(positions), [_stamp(inputs[at]) for at in positions]
            # Reading the tensor itself would count as a write.
            model = unbound.bind(*(self.convert(inputs[at].clone()) for at in positions))
            self.state = (unbound, positions, stamps, model)
        elif any(self.changes.values()):
            self.changes = dict.fromkeys(self.changes, 0)
        weights = set(positions)
        return model, [tensor for at, tensor in enumerate(inputs) if at not in weights]
