"""The library's kernels as the registry describes them. This needs no PyTorch."""

from dataclasses import dataclass
from inspect import Parameter, Signature

from ._native import _library


@dataclass(frozen=True)
class Operand:
    """A tensor. `dtype` is its type under the default settings, and `type_setting` the setting that changes that."""

    name: str
    dims: list[str]
    dtype: str
    is_optional: bool
    type_setting: str | None

    def __str__(self) -> str:
        return f"`{self.name}[{','.join(self.dims)}]`" + (" (optional)" if self.is_optional else "")


@dataclass(frozen=True)
class Keyword:
    """A setting. `kind` is its type in an operator's schema."""

    name: str
    kind: str
    default: float | None
    help: str


@dataclass(frozen=True)
class Entry:
    """A kernel. With `skips_rows`, it may leave rows of its outputs as they were."""

    name: str
    summary: str
    inputs: list[Operand]
    outputs: list[Operand]
    keywords: list[Keyword]
    has_gradient: bool
    skips_rows: bool

    def free_dims(self) -> list[str]:
        """The dims of outputs that no input has. An operator takes their lengths as keywords."""
        given = {dim for it in self.inputs for dim in it.dims}
        return list(dict.fromkeys(dim for it in self.outputs for dim in it.dims if dim not in given))

    def signature(self) -> Signature:
        """That of its operator."""
        defaults = [(it.name, None if it.is_optional else Parameter.empty) for it in self.inputs]
        inputs = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=it) for name, it in defaults]
        lengths = [Parameter(dim, Parameter.KEYWORD_ONLY) for dim in self.free_dims()]
        keywords = [Parameter(it.name, Parameter.KEYWORD_ONLY, default=it.default) for it in self.keywords]
        return Signature([*inputs, *lengths, *keywords])

    def schema(self) -> str:
        """The same, as PyTorch writes it."""
        inputs = [f"Tensor? {it.name}=None" if it.is_optional else f"Tensor {it.name}" for it in self.inputs]
        keywords = [f"SymInt {dim}" for dim in self.free_dims()]
        keywords += [f"{it.kind}{'?' * (it.default is None)} {it.name}={it.default}" for it in self.keywords]
        arguments = ", ".join([*inputs, "*", *keywords] if keywords else inputs)
        return f"{self.name}({arguments}) -> ({', '.join('Tensor' for _ in self.outputs)})"

    def documentation(self) -> str:
        takes, gives = (", ".join(map(str, it)) for it in (self.inputs, self.outputs))
        lines = [f"{self.summary[0].upper()}{self.summary[1:]}.", "", f"It takes {takes}, and gives {gives}."]
        return "\n".join(lines + [f"`{it.name}`: {it.help}" for it in self.keywords])


def entries() -> list[Entry]:
    """Each has its optional inputs last."""
    found = []
    for entry in _library():
        inputs, outputs = ([Operand(**it) for it in entry[side]] for side in ("inputs", "outputs"))
        inputs.sort(key=lambda it: it.is_optional)
        keywords = [Keyword(**it) for it in entry["keywords"]]
        entry.update(inputs=inputs, outputs=outputs, keywords=keywords)
        found.append(Entry(**entry))
    return found
