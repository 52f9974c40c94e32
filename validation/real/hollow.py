"""Runs torch with the arithmetic skipped.

On the dispatcher's Fake key, below autograd and autocast, shape inference stands in for each kernel.
It returns hollow tensors, whose storage has a size and no memory. Small tensors whose inputs are known are really
computed, so that checks of masks and expert routing work. This leans on private parts of torch: after an upgrade,
run `python -m validation self-check`.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

from validation.real.ledger import Ledger, caller

FAKE = torch._C._dispatch_key_parse("Fake")
COMPUTED_UP_TO = {torch.bool: 1 << 20, torch.int64: 1 << 23}  # elements; 4096 for other types
PLAIN_TOKEN = 3  # neither padding nor the end of a text

Args = tuple[Any, ...]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    size: int


def without(key: object) -> Any:
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key))


# These walkers are not closures: a reference cycle would keep tensors alive, and change the result.
def leaves(value: object) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in leaves(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def mapped(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        items = [mapped(item, kind, function) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def signature(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(signature(item) for item in value)
    return float if isinstance(value, float) else (type(value), value)


def to_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.untyped_storage().nbytes())


def is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ in ("DTensor", "AsyncCollectiveTensor")


def address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def grouped_product(left: torch.Tensor, right: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """The shape rule of `_grouped_mm`. torch's own knows only bf16, and CUDA has a fallback for the rest."""
    groups = [len(offsets)] if left.dim() == right.dim() == 2 else []
    return left.new_empty([*groups, left.shape[-2], right.shape[-1]])


class FakeKey:
    """Sends each op on the Fake key to `kernel`. The registrations last, so that a fork finds them made."""

    def __init__(self) -> None:
        self.kernel: Callable[..., Any] | None = None
        self.libraries: dict[str, Any] = {}
        self.registered: set[str] = set()

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        assert self.kernel
        return self.kernel(op, *args, **kwargs)

    def register_new_ops(self) -> None:
        """Each by name, since torch 2.16 has a fallback of its own on the key."""
        for full_name in set(torch._C._dispatch_get_all_op_names()) - self.registered:
            namespace, _, name = full_name.partition("::")
            packet, _, overload = name.partition(".")
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            # Parameter() needs `detach` unseen by Python.
            function = torch.library.fallthrough_kernel if name == "detach" else functools.partial(self.call, op)
            if namespace not in self.libraries:
                self.libraries[namespace] = torch.library.Library(namespace, "IMPL")
            self.libraries[namespace].impl(name, function, "Fake")
            self.registered.add(full_name)


FAKE_KEY = FakeKey()


class HollowKernels:
    """Stands in for every kernel, and tells the ledger of each new storage."""

    def __init__(self, ledger: Ledger, scratch: Callable[[str, Args], int]) -> None:
        self.ledger = ledger
        self.scratch = scratch
        self.learning = False
        self.sole_owner: tuple[int, int] | None = None
        self.layouts: dict[object, tuple[Any, bool]] = {}
        self.guessed: collections.Counter[str] = collections.Counter()  # places that were given a made-up value

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        FAKE_KEY.register_new_ops()
        with (
            mock.patch.object(FAKE_KEY, "kernel", self.kernel),
            mock.patch("torch.Tensor.cpu", lambda tensor: self.to_host(tensor)),
            torch._C._IncludeDispatchKeyGuard(FAKE),
        ):
            self.learn_sole_owner()
            yield

    def learn_sole_owner(self) -> None:
        """Autograd adds in place into a gradient that nothing else holds. Newer torch counts the ledger's own handle
        on a storage as a holder, and makes a new tensor instead. One such sum here shows how to know the others."""
        self.learning = True
        leaf = torch.ones(2, requires_grad=True)
        (leaf * 2 + leaf * 3).sum().backward()
        self.learning = False

    def adds_in_place(self, args: Args) -> bool:
        total, addend = args[:2]
        in_engine = torch._C._current_graph_task_id() >= 0 and not torch.is_grad_enabled()
        if not in_engine or not torch.is_tensor(addend) or total.shape != addend.shape or total._is_view():
            return False
        holders = total._use_count(), torch._C._storage_Use_Count(address(total))
        if self.learning:
            self.sole_owner = holders
        return holders == self.sole_owner

    def to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        """The copy is not counted, and can be read."""
        with without(FAKE):
            if address(tensor) not in self.ledger.unknown:
                return tensor.clone()
            self.guessed[caller()] += 1
            return torch.zeros(tensor.shape, dtype=tensor.dtype)

    def kernel(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        for tensor in leaves(args):
            if is_wrapper(tensor):  # it unwraps its arguments, and comes back here
                with torch._C._AutoDispatchBelowADInplaceOrView():
                    return type(tensor).__torch_dispatch__(op, (type(tensor),), args, kwargs)
        if op.is_view and op._can_decompose():  # below autograd `to` arrives whole, and may copy
            return op.decompose(*args, **kwargs)
        return self.on_plain_tensors(op, args, kwargs)

    def on_plain_tensors(self, op: Any, args: Args, kwargs: dict[str, Any]) -> Any:
        with without(FAKE), torch._C._AutoDispatchBelowADInplaceOrView():
            name = op.__name__.partition(".")[0]
            inputs = leaves(args) + leaves(list(kwargs.values()))
            on_meta = kwargs.get("device") == torch.device("meta") or any(tensor.is_meta for tensor in inputs)
            is_view = op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags
            if is_view or on_meta or op.namespace == "profiler":
                return op(*args, **kwargs)
            if name == "add" and self.adds_in_place(args):
                op = torch.ops.aten.add_.Tensor
            known = not any(address(tensor) in self.ledger.unknown for tensor in inputs)
            if op._schema.is_mutable:
                result = op(*args, **kwargs) if known else self.skip_write(op, name, args, kwargs)
            else:
                result = self.produce(op, name, args, kwargs, known)
                for tensor in leaves(result):
                    self.ledger.adopt(tensor, name)
            self.ledger.scratch(name, self.scratch(name, args))
            return result

    def skip_write(self, op: Any, name: str, args: Args, kwargs: dict[str, Any]) -> Any:
        written = [
            args[i] if i < len(args) else kwargs.get(argument.name)
            for i, argument in enumerate(op._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
        for tensor in leaves(written):
            self.ledger.adopt(tensor, name)
            self.ledger.unknown.add(address(tensor))
            self.ledger.zeros.discard(address(tensor))
        return written[0] if op._schema.returns else None

    def produce(self, op: Any, name: str, args: Args, kwargs: dict[str, Any], known: bool) -> Any:
        if name == "_local_scalar_dense":
            if known:
                return op(*args)
            self.guessed[caller()] += 1
            return False if args[0].dtype == torch.bool else 0.0 if args[0].is_floating_point() else 0
        if name == "index" and not known:
            args = args[0], self.positions(args[1])
        try:
            layouts, small = self.infer(op, name, args, kwargs)
        except (NotImplementedError, RuntimeError):
            if known:  # the shape depends on the values, as with nonzero
                return op(*args, **kwargs)
            raise
        if known and small and op.namespace == "aten":  # other libraries' kernels for the CPU may crash
            return op(*args, **kwargs)
        if name == "any" and address(args[0]) in self.ledger.zeros:  # how a static cache finds that it is empty
            return torch.zeros(layouts.shape, dtype=layouts.dtype)
        if name in ("argmax", "multinomial"):  # a loop that generates must see which token it chose
            return torch.full(layouts.shape, PLAIN_TOKEN)
        if name == "topk":  # a router: deal the tokens out evenly
            shape = layouts[1].shape
            return self.hollow(layouts[0]), torch.arange(torch.Size(shape).numel()).remainder_(args[0].shape[-1]).view(
                shape
            )
        result = mapped(layouts, Layout, self.hollow)
        if name == "zeros":
            self.ledger.zeros.add(address(result))
        return result

    def infer(self, op: Any, name: str, args: Args, kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """The layouts of an op's results, and whether they are small enough to compute."""
        key = op, signature(args), tuple((option, signature(value)) for option, value in kwargs.items())
        if key not in self.layouts:
            options = {option: mapped(value, torch.Tensor, to_meta) for option, value in kwargs.items()}
            if any(argument.name == "device" for argument in op._schema.arguments):
                options["device"] = torch.device("meta")
            operands = mapped(args, torch.Tensor, to_meta)
            result = grouped_product(*operands[:3]) if name == "_grouped_mm" else op(*operands, **options)
            small = all(tensor.numel() <= COMPUTED_UP_TO.get(tensor.dtype, 4096) for tensor in leaves(result))
            self.layouts[key] = mapped(result, torch.Tensor, layout_of), small
        return self.layouts[key]

    def positions(self, indexes: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """Turns masks among indexes into positions, since the shape of the result depends on their values."""
        result: list[torch.Tensor | None] = []
        for index in indexes:
            if index is None or index.dtype != torch.bool:
                result.append(index)
            elif address(index) in self.ledger.unknown:
                raise NotImplementedError("indexing by a mask whose values were not computed")
            else:
                result += index.nonzero().unbind(1)
        return result

    def hollow(self, layout: Layout) -> torch.Tensor:
        # The address is never read. Code that tries to will crash, which is better than a wrong answer.
        storage = torch._C._construct_storage_from_data_pointer(4096, torch.device("cpu"), layout.size)
        self.ledger.unknown.add(storage._cdata)
        return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.stride)
